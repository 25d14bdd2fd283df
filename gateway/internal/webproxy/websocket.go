package webproxy

import (
	"errors"
	"net/http"
	"time"

	"github.com/coder/websocket"
)

// subprotocolPrefix precedes the token, which a page cannot put in any other header of a WebSocket.
const subprotocolPrefix = "tproxy-v1."

// While memory is short, a WebSocket is not read. It looks again this often, for up to busyLimit.
const (
	busyPause = 20 * time.Millisecond
	busyLimit = 30 * time.Second
)

var (
	errTextMessage = errors.New("a WebSocket message is text")
	errNotReading  = errors.New("streams are opened, and their answers not read")
)

// webSocket carries all streams of a session. When it is lost, so is the session.
type webSocket struct {
	session *session
	conn    *websocket.Conn
	from    Visitor
}

func serveWebSocket(w http.ResponseWriter, r *http.Request, n *session, from Visitor) {
	taken := n.attached.Swap(true)
	if taken {
		notFound(w)
		return
	}
	defer n.close()
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols:       []string{subprotocolPrefix + n.token.encode()},
		InsecureSkipVerify: true, // of the Origin header: the token is the proof, and no other page has it
	})
	if err != nil { // Accept has answered
		return
	}
	defer conn.CloseNow() //nolint:errcheck // it is over either way
	conn.SetReadLimit(-1) // readBatch has a bound
	ws := &webSocket{n, conn, from}
	go ws.ping()
	for err == nil {
		err = ws.receive()
	}
	if !errors.Is(err, errCutBody) && !errors.Is(err, errSessionClosed) && !errors.Is(err, errBusy) {
		n.fail(err, from)
	}
}

// receive reads one message, and applies it.
func (ws *webSocket) receive() error {
	n := ws.session
	kind, message, err := ws.conn.Reader(n.ctx)
	if err != nil {
		return errCutBody
	}
	if kind != websocket.MessageBinary {
		return errTextMessage
	}
	giveUp := time.Now().Add(busyLimit)
	wait := func() error {
		if n.closed() || time.Now().After(giveUp) {
			return errBusy
		}
		time.Sleep(busyPause)
		return nil
	}
	body, err := n.readBatch(message, -1, wait)
	if err != nil {
		return err
	}
	defer n.user.free(body)
	frames, err := parseBatch(body.b)
	if err != nil {
		return err
	}
	for err = n.receive(frames, ws.from); errors.Is(err, errBusy); err = n.receive(frames, ws.from) {
		if err := wait(); err != nil {
			return err
		}
	}
	for _, f := range frames {
		if f.kind == frameOpen && err == nil {
			err = ws.startSending(f.stream)
		}
	}
	return err
}

func (ws *webSocket) startSending(id uint32) error {
	entered := ws.session.user.enter()
	if !entered {
		return errNotReading
	}
	go func() {
		defer ws.session.user.leave()
		ws.send(id)
	}()
	return nil
}

// send polls one stream as a page would, until it has closed.
func (ws *webSocket) send(id uint32) {
	n := ws.session
	for cursor := uint64(0); ; {
		b, err := n.poll(n.ctx, id, cursor, ws.from)
		if err == nil && b != nil {
			cursor++
			err = n.send(b, ws.from, func(chunk []byte) error { return ws.conn.Write(n.ctx, websocket.MessageBinary, chunk) })
		}
		if err != nil { // after a failed write, receive fails too
			return
		}
	}
}

// ping asks for a sign of life whenever the session wants one.
func (ws *webSocket) ping() {
	n := ws.session
	for {
		select {
		case <-n.ping:
		case <-n.ctx.Done():
			return
		}
		if err := ws.conn.Ping(n.ctx); err == nil {
			n.hear()
		}
	}
}
