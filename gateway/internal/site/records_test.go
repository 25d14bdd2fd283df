package site

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// userOverTLS returns both ends of a user's connection, before the handshake.
func userOverTLS(t *testing.T) (c *Conn, server, client *tls.Conn) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	cert, certErr := x509.CreateCertificate(rand.NewChaCha8([32]byte{}), &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err := errors.Join(certErr, err); err != nil {
		t.Fatal(err)
	}
	c, ourErr := NewConn(fds[0], Client{Idle: time.Minute})
	theirs, err := socketConn(fds[1])
	if err := errors.Join(ourErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		theirs.Close()
	})
	c.keep()
	server = c.overTLS(&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}})
	return c, server, tls.Client(theirs, &tls.Config{InsecureSkipVerify: true})
}

func TestAWaitingUserHoldsNoRecordBuffer(t *testing.T) {
	c, server, client := userOverTLS(t)
	random := rand.NewChaCha8([32]byte{1})
	for _, size := range []int{1, 16 << 10, 3<<20 + 1, 100} {
		sent, got := make([]byte, size), make([]byte, size)
		_, _ = random.Read(sent)                  // never fails
		go func() { _, _ = client.Write(sent) }() // a failure shows at the reader
		server.SetDeadline(time.Now().Add(time.Minute))
		if _, err := io.ReadFull(server, got); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d bytes differ, or %v", size, err)
		}
		// On a stalled machine a deadline may pass before the read has begun.
		for wait := time.Millisecond; c.records.records.Cap() > 0; wait *= 2 {
			server.SetDeadline(time.Now().Add(wait))
			if _, err := server.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) || wait > 5*time.Second {
				t.Fatalf("%v, with a buffer of %d bytes", err, c.records.records.Cap())
			}
		}
	}
	server.SetDeadline(time.Now().Add(time.Minute))
	client.NetConn().Close()
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}
