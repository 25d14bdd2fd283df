package webproxy

import (
	"errors"
	"sync/atomic"

	"github.com/coder/websocket"
)

var errNotReading = errors.New("streams are opened, and their answers not read")

// sender polls one stream as a page would, and writes the batches to the WebSocket.
// It has a goroutine only while there is something to send, since a stack is most of what an idle stream would hold.
type sender struct {
	socket *webSocket
	stream uint32
	cursor uint64
	wakes  atomic.Int64 // that the goroutine has yet to act on; it stays above zero once the stream has closed
}

// startSending also tells the app of a stream that was refused.
func (ws *webSocket) startSending(id uint32) {
	n, d := ws.session, &sender{socket: ws, stream: id}
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.streams[id]; s != nil {
		s.sender.Store(d)
	}
	d.wake()
}

// wake needs no lock, and does not wait.
func (d *sender) wake() {
	if wakes := d.wakes.Add(1); wakes == 1 {
		go d.run()
	}
}

func (d *sender) run() {
	n := d.socket.session
	entered := n.user.enter()
	if !entered {
		n.fail(errNotReading, d.socket.from)
		return
	}
	defer n.user.leave()
	for wakes := d.wakes.Load(); wakes > 0; wakes = d.wakes.Add(-wakes) {
		if err := d.sendAll(); err != nil { // the stream has closed, or the WebSocket, which its reader notices too
			return
		}
	}
}

func (d *sender) sendAll() error {
	ws, n := d.socket, d.socket.session
	for {
		b, err := n.poll(n.ctx, d.stream, d.cursor, ws.from)
		if b == nil {
			return err
		}
		d.cursor++
		err = n.send(b, ws.from, func(chunk []byte) error { return ws.conn.Write(n.ctx, websocket.MessageBinary, chunk) })
		if err != nil {
			return err
		}
	}
}
