package mt

import (
	"cmp"
	"crypto/hmac"
	"crypto/mlkem"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	recordHeaderSize = 5
	maxRecord        = 16384
	randomAt         = recordHeaderSize + 4 + 2
	randomEnd        = randomAt + sha256.Size
	timeAt           = randomEnd - 4
	sessionEnd       = randomEnd + 1 + 32

	clientHelloRecord = "\x16\x03\x01"
	serverHelloRecord = "\x16\x03\x03"
	cipherSpecRecord  = "\x14\x03\x03"
	dataRecord        = "\x17\x03\x03"
	changeCipherSpec  = cipherSpecRecord + "\x00\x01\x01"
)

var mlkemShare = sync.OnceValue(func() []byte {
	key, err := mlkem.GenerateKey768()
	if err != nil {
		panic(err) // only if the system has no randomness
	}
	return key.EncapsulationKey().Bytes()
})

// sized returns head, the 16-bit length of the parts, and the parts.
func sized(head string, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint16([]byte(head), uint16(len(body))), body...)
}

// sign returns the HMAC of prefix and of message with its random zeroed.
func sign(secret, prefix, message []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	for _, part := range [][]byte{prefix, message[:randomAt], make([]byte, sha256.Size), message[randomEnd:]} {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// clientHello returns a signed hello in one record. A real TLS 1.3 server
// answers it too.
func clientHello(o Options) []byte {
	size := cmp.Or(o.HelloSize, 517)
	start := slices.Concat([]byte("\x03\x03"), make([]byte, 32), []byte{32}, random(32),
		sized("", []byte("\x13\x01\x13\x02\x13\x03\xc0\x2b\xc0\x2f")), []byte{1, 0})
	extensions := helloExtensions(o, size >= 1600)
	padding := size - (recordHeaderSize + 4 + len(start) + 2 + len(extensions) + 4)
	if padding < 0 {
		panic(fmt.Sprintf("mt: a hello takes at least %d bytes", size-padding))
	}
	extensions = append(extensions, sized("\x00\x15", make([]byte, padding))...)
	if o.BrokenExtensions {
		extensions[2], extensions[3] = 0xff, 0xff // the first one's length
	}
	hello := sized(clientHelloRecord, sized("\x01\x00", start, sized("", extensions)))
	if o.Time.IsZero() {
		o.Time = time.Now()
	}
	binary.LittleEndian.PutUint32(hello[timeAt:], uint32(o.Time.Unix()))
	field := hello[randomAt:randomEnd]
	subtle.XORBytes(field, field, sign(decodeSecret(o.Secret), nil, hello))
	return hello
}

func helloExtensions(o Options, postQuantum bool) []byte {
	var name, groups, shares []byte
	if !o.NoSNI {
		name = sized("\x00\x00", sized("", sized("\x00", []byte(cmp.Or(o.Domain, Domain)))))
	}
	if postQuantum {
		groups, shares = []byte("\x11\xec"), sized("\x11\xec", mlkemShare(), random(32))
	}
	return slices.Concat(name,
		sized("\x00\x0a", sized("", groups, []byte("\x00\x1d\x00\x17"))),
		sized("\x00\x0d", sized("", []byte("\x04\x03\x08\x04\x04\x01\x05\x03\x08\x05"))),
		sized("\x00\x2b", []byte("\x04\x03\x04\x03\x03")),
		sized("\x00\x33", sized("", shares, sized("\x00\x1d", random(32)))))
}

// splitHello spreads a hello over n records.
func splitHello(hello []byte, n int) (flight []byte) {
	body := hello[recordHeaderSize:]
	for i := range n {
		flight = append(flight, sized(clientHelloRecord, body[i*len(body)/n:(i+1)*len(body)/n])...)
	}
	return flight
}

func serverHello(secret, hello []byte) []byte {
	reply := slices.Concat(
		sized(serverHelloRecord, sized("\x02\x00", []byte("\x03\x03"), hello[randomAt:sessionEnd], []byte("\x13\x01\x00"),
			sized("", sized("\x00\x33", sized("\x00\x1d", random(32))), sized("\x00\x2b", []byte("\x03\x04"))))),
		[]byte(changeCipherSpec),
		sized(dataRecord, random(1500)))
	copy(reply[randomAt:], sign(secret, hello[randomAt:randomEnd], reply))
	return reply
}
