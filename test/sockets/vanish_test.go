package sockets

import (
	"io"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

// With this setting a silent peer is lost after 6 s. The probes themselves stop once bytes are queued.
const impatient = `keepalive = "1s"`

func TestAPeerThatVanishesWithBytesUnacknowledgedIsLost(t *testing.T) {
	eachWay(t, impatient, func(t *testing.T, r *relay, f flow) {
		f.receiver.Vanish()
		write(t, f.from, []byte("anyone there?"))
		wantReset(t, f.from)
		r.WaitMetric(0, "mmgate_connections")
	})
}

func TestAPeerThatVanishesBehindAClosedWindowIsLost(t *testing.T) {
	eachWay(t, impatient, func(t *testing.T, r *relay, f flow) {
		fill(t, f.from)
		f.receiver.Vanish()
		wantReset(t, f.from)
		r.WaitRefused(1, "peer_lost")
	})
}

func TestAPeerThatMerelyDoesNotReadIsKept(t *testing.T) {
	eachWay(t, impatient, func(t *testing.T, _ *relay, f flow) {
		sent := fill(t, f.from)
		time.Sleep(9 * time.Second) // longer than a vanished peer is kept
		lab.Check(t, f.from.CloseWrite())
		if got, err := io.Copy(io.Discard, f.to); got != sent || err != nil {
			t.Errorf("got %d bytes of %d, error %v", got, sent, err)
		}
	})
}
