package webproxy

import (
	"errors"
	"net/http"
	"sync/atomic"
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

var errTextMessage = errors.New("a WebSocket message is text")

// webSocket carries all streams of a session. When it is lost, so is the session.
type webSocket struct {
	session *session
	conn    *websocket.Conn
	from    Visitor
	pinging atomic.Bool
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
	ws := &webSocket{session: n, conn: conn, from: from}
	n.socket.Store(ws)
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
			ws.startSending(f.stream)
		}
	}
	return err
}

// ping asks for a sign of life, unless it has done so already. It does not wait.
func (ws *webSocket) ping() {
	asked := ws.pinging.Swap(true)
	if asked {
		return
	}
	go func() {
		defer ws.pinging.Store(false)
		if err := ws.conn.Ping(ws.session.ctx); err == nil {
			ws.session.hear()
		}
	}()
}
