package site

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

func TestTLSGoesOnOverTheReplacementOfAReleasedSocket(t *testing.T) {
	c, server, client := userOverTLS(t)
	deadline := time.Now().Add(time.Minute)
	server.SetDeadline(deadline)
	client.SetDeadline(deadline)
	shaken := make(chan error)
	go func() { shaken <- client.Handshake() }()
	if err := errors.Join(server.Handshake(), <-shaken); err != nil {
		t.Fatal(err)
	}

	replacement, feed := net.Pipe()
	defer replacement.Close()
	socket := c.Release(replacement)
	defer socket.Close()
	record := make([]byte, 100)
	_, writeErr := io.WriteString(client, "hop")
	n, readErr := socket.Read(record)
	if err := errors.Join(writeErr, readErr); err != nil {
		t.Fatal(err)
	}
	socket.Close()
	go func() { _, _ = feed.Write(record[:n]) }() // a failure shows at the reader
	got := make([]byte, 3)
	if _, err := io.ReadFull(server, got); err != nil || string(got) != "hop" {
		t.Errorf("read %q, %v", got, err)
	}
}
