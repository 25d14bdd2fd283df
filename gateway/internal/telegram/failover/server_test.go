package failover

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/telegram"
)

func TestABlockPageIsNoAnswerUnderAnyKey(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	if _, err := unix.Write(fds[1], []byte("HTTP/1.1 403 Forbidden\r\n\r\n")); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]*client{
		"abridged":                keeping(mtproto.Abridged, "\x01abcd"),
		"asking for a quick ack":  keeping(mtproto.Padded, "\x04\x00\x00\x80abcd"),
		"asking for a plain call": keeping(mtproto.Padded, "\x04\x00\x00\x00abcd"),
	} {
		for range 64 {
			s := &server{fd: fds[0]}
			s.open(c, telegram.DefaultDC, false)
			if answered, err := s.peek(c); answered || !errors.Is(err, telegram.ErrNotTelegram) {
				t.Errorf("%s: got %v, %v", name, answered, err)
				break
			}
		}
	}
}
