package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
)

// maxAnswer is how much of a backend's answer a probe searches.
const maxAnswer = 16 << 10

// expect reads until the answer holds want. The caller closes conn when ctx ends.
func expect(ctx context.Context, conn net.Conn, check Check) error {
	answer, want := make([]byte, 0, maxAnswer), []byte(check.Expect)
	for len(answer) < maxAnswer {
		n, err := conn.Read(answer[len(answer):maxAnswer])
		answer = answer[:len(answer)+n]
		switch {
		case bytes.Contains(answer, want):
			return nil
		case err == nil:
		case len(answer) > 0:
			return fmt.Errorf("expected %s, got %s", excerpt(want), excerpt(answer))
		case ctx.Err() != nil:
			return fmt.Errorf("expected %s, got nothing within %v", excerpt(want), check.timeout())
		case errors.Is(err, io.EOF):
			return fmt.Errorf("expected %s, but the backend closed the connection", excerpt(want))
		default:
			return err
		}
	}
	return fmt.Errorf("expected %s in the first %d KiB, got %s", excerpt(want), maxAnswer>>10, excerpt(answer))
}

// awaitRefusal succeeds unless an ICMP error comes before ctx ends. The caller then closes conn.
func awaitRefusal(ctx context.Context, conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// excerpt quotes the start of data in ASCII, so that a backend's bytes cannot act on a terminal.
func excerpt(data []byte) string {
	const longest = 48
	if len(data) > longest {
		return strconv.QuoteToASCII(string(data[:longest])) + "..."
	}
	return strconv.QuoteToASCII(string(data))
}
