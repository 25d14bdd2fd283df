package site

import (
	"container/list"
	"context"
	"net/http"
	"sync"
	"time"
)

// requestLimit bounds the requests that the site works on, each of which holds a file or a socket.
// When it is full the oldest is cut, so that stalled requests keep nobody out.
type requestLimit struct {
	mu   sync.Mutex
	open list.List // of functions that cut a request, oldest first
}

// admit returns the request to serve, and the function to call when that has ended.
func (l *requestLimit) admit(w http.ResponseWriter, r *http.Request, most int) (_ *http.Request, done func()) {
	ctx, cancel := context.WithCancel(r.Context())
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.open.Len() >= most {
		cut := l.open.Remove(l.open.Front()).(func())
		cut() // under the lock, which keeps its handler from returning meanwhile
	}
	entry := l.open.PushBack(func() {
		control, past := http.NewResponseController(w), time.Unix(1, 0)
		_ = control.SetWriteDeadline(past) // these fail only if the connection has closed
		_ = control.SetReadDeadline(past)
		cancel()
	})
	return r.WithContext(ctx), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.open.Remove(entry)
		cancel()
	}
}
