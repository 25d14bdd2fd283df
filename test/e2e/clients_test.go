package e2e

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestEveryKindOfClient(t *testing.T) {
	forEachDestination(t, config{}, func(t *testing.T, r *rig, far *fake.Telegram) {
		for i, o := range kinds(alice) {
			o.DC = 1 + i%5
			exercise(t, mt.Connect(t, r.Client.Dial([]string{edge4, edge6}[i%2]), o))
			if got := far.Visits.Last(t); got.Framing != o.Framing || got.DC != o.DC {
				t.Errorf("%+v arrived as %+v", o, got)
			}
		}
	})
}

func TestTDLib(t *testing.T) {
	forEachDestination(t, config{}, func(t *testing.T, r *rig, far *fake.Telegram) {
		for i, mode := range mt.Modes {
			if result := r.Client.TDLib([]string{lab.Edge4, lab.Edge6}[i%2], port, mode.LinkSecret(alice)); result.Code != 0 {
				t.Fatalf("%v: %s", mode, result.Output())
			}
			if got := far.Visits.Last(t); got.DC != 1 || far.Visits.Len() <= i {
				t.Errorf("%v: the last of %d visits is %+v", mode, far.Visits.Len(), got)
			}
		}
	})
}

func TestTDLibWithAWrongSecretFails(t *testing.T) {
	r := newRig(t).start(config{})
	if result := r.Client.TDLib(lab.Edge4, port, mt.TLS.LinkSecret(gate)); result.Code != 1 || r.DC.Visits.Len() > 0 {
		t.Errorf("exit %d, %d visits: %s", result.Code, r.DC.Visits.Len(), result.Output())
	}
}

func TestTelethon(t *testing.T) {
	t.Parallel()
	for _, framing := range mt.Framings {
		t.Run(framing.String(), func(t *testing.T) {
			r := newRig(t).start(config{})
			if result := r.Client.Telethon(lab.Edge4, port, alice, framing.String()); result.Code != 0 {
				t.Fatal(result.Output())
			}
			if got := r.DC.Visits.Last(t); got.Framing != framing || got.DC != 2 {
				t.Errorf("the DC saw %+v", got)
			}
		})
	}
}

// Where the random lies in a hello, and in its reply.
const randomAt, randomEnd = 11, 43

type hexBytes []byte

func (b *hexBytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.DecodeString(string(text))
	return err
}

// A vector is what a real client sent.
type vector struct {
	Secret, Framing string
	DC              int
	Time            uint32   `json:"unix_time"`
	First           hexBytes `json:"first_flight"`
	Second          hexBytes `json:"second_flight"`
}

func TestCapturedHandshakes(t *testing.T) {
	r := newRig(t)
	text, err := os.ReadFile(filepath.Join(lab.Root(t), "gateway/internal/mtproto/testdata/handshakes.json"))
	lab.Check(t, err)
	var vectors []vector
	lab.Check(t, json.Unmarshal(text, &vectors))
	if len(vectors) == 0 {
		t.Fatal("there are no vectors")
	}
	var c config
	links := make([]mt.Options, len(vectors))
	for i, v := range vectors {
		links[i], err = mt.ParseLinkSecret(v.Secret)
		lab.Check(t, err)
		c.Users += fmt.Sprintf("vector%d = %q\n", i, links[i].Secret)
	}
	r.start(c)

	for i, v := range vectors {
		if links[i].Mode == mt.TLS {
			// The time is XORed into the HMAC, so it can be changed without the secret.
			stamp := v.First[randomEnd-4:]
			binary.LittleEndian.PutUint32(stamp, binary.LittleEndian.Uint32(stamp)^v.Time^uint32(time.Now().Unix()))
		}
		conn := r.Client.Dial(edge4)
		_, err := conn.Write(v.First)
		lab.Check(t, err)
		if links[i].Mode == mt.TLS {
			checkReply(t, conn, v.First, links[i].Secret)
			_, err = conn.Write(v.Second)
			lab.Check(t, err)
		}
		lab.EventuallyEqual(t, "the number of visits", i+1, r.DC.Visits.Len)
		if got := r.DC.Visits.Last(t); got.Framing.String() != v.Framing || got.DC != max(v.DC, -v.DC) {
			t.Errorf("vector %d, %s to DC %d, arrived as %+v", i, v.Framing, v.DC, got)
		}
		r.WaitMetric(1, "mtprotoproxy_user_connects", fmt.Sprintf(`user="vector%d"`, i))
	}
}

// checkReply reads the three records that answer a hello, and checks their HMAC.
func checkReply(t *testing.T, conn io.Reader, hello []byte, secret string) {
	t.Helper()
	var reply bytes.Buffer
	for range 3 {
		_, err := io.CopyN(&reply, conn, 5)
		lab.Check(t, err)
		_, err = io.CopyN(&reply, conn, int64(binary.BigEndian.Uint16(reply.Bytes()[reply.Len()-2:])))
		lab.Check(t, err)
	}
	key, err := hex.DecodeString(secret)
	lab.Check(t, err)
	mac, got := hmac.New(sha256.New, key), reply.Bytes()
	mac.Write(slices.Concat(hello[randomAt:randomEnd], got[:randomAt], make([]byte, sha256.Size), got[randomEnd:]))
	if !hmac.Equal(mac.Sum(nil), got[randomAt:randomEnd]) {
		t.Fatal("the reply is not signed with the user's secret")
	}
}
