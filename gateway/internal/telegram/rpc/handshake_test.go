package rpc

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

func TestKeyVectors(t *testing.T) {
	var vectors []struct {
		Name, Purpose   string
		ClientIP        netip.Addr `json:"client_ip"`
		ServerIP        netip.Addr `json:"server_ip"`
		ClientPort      uint16     `json:"client_port"`
		ServerPort      uint16     `json:"server_port"`
		Time            uint32     `json:"client_timestamp"`
		ClientNonce     hexBytes   `json:"client_nonce"`
		ServerNonce     hexBytes   `json:"server_nonce"`
		Secret, Key, IV hexBytes
	}
	text, err := os.ReadFile("testdata/middle-kdf.json")
	if err = errors.Join(err, json.Unmarshal(text, &vectors)); err != nil || len(vectors) == 0 {
		t.Fatalf("%d vectors: %v", len(vectors), err)
	}
	for _, v := range vectors {
		for _, client := range []netip.Addr{v.ClientIP, netip.AddrFrom16(v.ClientIP.As16())} {
			s := Session{
				Client: netip.AddrPortFrom(client, v.ClientPort), Server: netip.AddrPortFrom(v.ServerIP, v.ServerPort),
				ClientNonce: Nonce{v.Time, [16]byte(v.ClientNonce)}, ServerNonce: Nonce{Random: [16]byte(v.ServerNonce)}, Secret: v.Secret,
			}
			key, iv := s.SendKey()
			if v.Purpose == "SERVER" {
				key, iv = s.ReceiveKey()
			}
			if !bytes.Equal(key[:], v.Key) || !bytes.Equal(iv[:], v.IV) {
				t.Errorf("%s from %v: key %x, IV %x", v.Name, client, key, iv)
			}
		}
	}
}

var (
	testSecret = bytes.Repeat([]byte("secret.."), 4)
	testID     = NewProcessID(netip.MustParseAddrPort("192.0.2.1:0"), 7, 8)
)

func TestNonceNamesItsSecret(t *testing.T) {
	sent := Nonce{Time: 5, Random: [16]byte{1, 2, 3}}
	if got, err := ParseNonce(sent.Frame(testSecret), testSecret); got != sent || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ParseNonce(sent.Frame(testSecret), testSecret[1:]); !errors.Is(err, ErrSecret) {
		t.Errorf("with another secret: %v", err)
	}
}

func handshakeAnswer(kind, flags uint32, ids ...byte) []byte {
	w := Writer{seq: handshakeSeq}
	return w.Append(nil, slices.Concat(le.AppendUint32(le.AppendUint32(nil, kind), flags), make([]byte, 12), ids))
}

func TestHandshakeAnswers(t *testing.T) {
	for flags, want := range map[uint32]Checksum{0: CRC32, flagCRC32C: CRC32C} {
		if got, err := ParseHandshake(handshakeAnswer(typeHandshake, flags, testID[:]...), testID); got != want || err != nil {
			t.Errorf("flags %#x: got %v, %v", flags, got, err)
		}
	}
	if _, err := ParseHandshake(handshakeAnswer(typeHandshake, 0, testID[:]...), ProcessID{}); err == nil {
		t.Error("an answer to another process is accepted")
	}
	if _, err := ParseHandshake(handshakeAnswer(typeRefusal, 1<<32-7), testID); !errors.Is(err, RefusedError(-7)) {
		t.Errorf("a refusal reads as %v", err)
	}
}

func FuzzOpening(f *testing.F) {
	f.Add(Nonce{Time: 1}.Frame(testSecret))
	f.Add(handshakeAnswer(typeHandshake, 0, testID[:]...))
	f.Add(handshakeAnswer(typeRefusal, 3))
	f.Fuzz(func(t *testing.T, b []byte) {
		n, nonceErr := ParseNonce(b, testSecret)
		if nonceErr == nil && !bytes.HasPrefix(b, n.Frame(testSecret)) {
			t.Errorf("%x is not the frame of %v", b, n)
		}
		if _, err := ParseHandshake(b, testID); err == nil && nonceErr == nil {
			t.Errorf("%x is both a nonce and a handshake", b)
		}
	})
}
