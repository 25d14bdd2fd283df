package webapp

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// These are the bridge page's, so that the server sees the same requests.
const (
	batchBytes = 512 << 10
	grantAt    = 1 << 20
)

var noDeadline time.Time

// lanes carries each stream in numbered requests of its own.
type lanes struct {
	client *Client
	app    *App
	mu     sync.Mutex
	open   map[uint32]*lane
}

type lane struct {
	id                 uint32
	queue              [][]byte
	credit, seq        int
	started, uploading bool
}

func newLanes(c *Client) *lanes {
	l := &lanes{client: c, open: map[uint32]*lane{}}
	l.app = newApp(l.send)
	return l
}

func (l *lanes) send(frame []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := streamOf(frame)
	if frame[0] == Open {
		l.open[id] = &lane{id: id}
	}
	n := l.open[id]
	switch {
	case n == nil:
		return
	case frame[0] == Window:
		n.credit += int(be.Uint32(frame[headerLen:]))
	default:
		n.queue = append(n.queue, frame)
	}
	if frame[0] == Data && !n.started {
		n.started = true
		go l.download(id)
	}
	if n.started && !n.uploading && n.hasBatch() {
		n.uploading = true
		go l.upload(n)
	}
}

func (n *lane) hasBatch() bool { return len(n.queue) > 0 || n.credit >= grantAt }

func (l *lanes) takeBatch(n *lane) (frames [][]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.uploading = n.hasBatch(); !n.uploading {
		return nil
	}
	if n.credit > 0 {
		frames, n.credit = append(frames, Grant(n.id, n.credit)), 0
	}
	for size := 0; size < batchBytes && len(n.queue) > 0; n.queue = n.queue[1:] {
		frames, size = append(frames, n.queue[0]), size+len(n.queue[0])
	}
	n.seq++
	return frames
}

func (l *lanes) upload(n *lane) {
	for frames := l.takeBatch(n); frames != nil; frames = l.takeBatch(n) {
		answer := l.insist(func() Answer { return l.client.Up(n.id, n.seq, frames...) })
		if answer.Header.Get("X-Up-Ack") != strconv.Itoa(n.seq) {
			l.app.fail(fmt.Errorf("upload: %v", answer))
			return
		}
	}
}

func (l *lanes) download(id uint32) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, id)
	}()
	for cursor := 0; ; {
		switch answer := l.insist(func() Answer { return l.client.Down(id, cursor) }); {
		case answer.Status == http.StatusOK && answer.Header.Get("X-Down-Cursor") == strconv.Itoa(cursor+1):
			cursor++
			l.app.receive(answer.Body)
		case answer.Status != http.StatusNoContent:
			l.app.fail(fmt.Errorf("poll: %v", answer))
			return
		case answer.Header.Get("X-Lane-Closed") != "":
			l.app.receive(Frame(Close, id))
			return
		}
	}
}

// insist repeats a request that was lost, or that the server could not take yet.
func (l *lanes) insist(request func() Answer) Answer {
	for {
		answer := request()
		if l.client.ctx.Err() != nil || answer.Err == nil && answer.Status != http.StatusServiceUnavailable {
			return answer
		}
		time.Sleep(10 * time.Millisecond)
	}
}
