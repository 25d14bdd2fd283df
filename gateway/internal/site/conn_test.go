package site

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/limit"
)

// events is an Owner that writes down what it hears.
type events struct {
	mu   sync.Mutex
	text string
}

func (e *events) add(what string, value any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.text += fmt.Sprint(what, "=", value, " ")
}

func (e *events) Count(_ bool, n int) { e.add("bytes", n) }
func (e *events) Kept(kept bool)      { e.add("kept", kept) }
func (e *events) Closed(idle bool)    { e.add("idle", idle) }

func (e *events) want(t *testing.T, text string) {
	t.Helper()
	synctest.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.text != text {
		t.Errorf("the owner heard %q, want %q", e.text, text)
	}
	e.text = ""
}

func newTestConn(t *testing.T, client Client) *Conn {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	c, err := NewConn(fds[0], client)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		unix.Close(fds[1])
	})
	return c
}

func TestAKeptConnectionIsOutsideTheLimitsForStrangers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := new(events)
		c := newTestConn(t, Client{Idle: time.Minute, Owner: owner, Throttle: limit.NewThrottle(100, 100)})
		first, second := c.keep(), c.keep()
		began := time.Now()
		if _, err := c.Write(make([]byte, 1000)); err != nil || time.Since(began) > 0 {
			t.Errorf("a user's write took %v: %v", time.Since(began), err)
		}
		first()
		first()
		time.Sleep(time.Hour)
		second()
		time.Sleep(keepLinger - time.Second)
		owner.want(t, "kept=true ")
		time.Sleep(2 * time.Second)
		owner.want(t, "kept=false idle=true ")
	})
}

func TestAStrangerIsSlowedAndClosedWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTestConn(t, Client{Idle: time.Minute, Throttle: limit.NewThrottle(1, 1)})
		began := time.Now()
		if _, err := c.Write(make([]byte, 100)); err != nil || time.Since(began) < 99*time.Second {
			t.Errorf("a stranger's write took %v: %v", time.Since(began), err)
		}
		began = time.Now()
		<-c.closed.Done()
		if time.Since(began) != time.Minute {
			t.Errorf("closed after %v of silence", time.Since(began))
		}
	})
}
