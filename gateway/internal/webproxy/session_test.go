package webproxy

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
)

// deafPath takes streams, and reads none of them.
type deafPath struct{ refusal reason.Reason }

func (*deafPath) Admit(fd int, _ mtproto.Secret, _ Visitor, s Stream) func() {
	return func() {
		unix.Close(fd)
		s.Closed(false)
	}
}

func (*deafPath) CountSockets(int64)                                    {}
func (p *deafPath) Refusal(mtproto.Secret) reason.Reason                { return p.refusal }
func (*deafPath) Refuse(mtproto.Secret, Visitor, reason.Reason, string) {}

func newTestSession() (*Server, *session) {
	s := New(Options{Path: &deafPath{}, Draining: func() bool { return false }})
	s.state.Store(&state{Settings: Settings{Carrier: HTTPS, Sessions: 9, UserSessions: 1, Memory: 16 << 20}})
	return s, s.open(s.state.Load(), credential{1}, mtproto.Secret{}, Visitor{})
}

func waitEmpty(t *testing.T, s *Server) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); s.streams.Load() != 0 || s.held.Load() != 0; time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d streams and %d bytes are left", s.streams.Load(), s.held.Load())
		}
	}
}

func TestAFullShareRefusesDataAndAppliesNothing(t *testing.T) {
	s, n := newTestSession()
	data := frame{frameData, 1, make([]byte, maxPayload)}
	if err := n.receiveOnLane(1, 1, []frame{{frameOpen, 1, nil}, data, data, data}, Visitor{}); err != nil {
		t.Fatal(err)
	}
	held := s.held.Load()
	if err := n.receiveOnLane(1, 2, []frame{{frameData, 1, []byte{1}}}, Visitor{}); !errors.Is(err, errBusy) || s.held.Load() != held {
		t.Errorf("%v; %d bytes were held, and now %d", err, held, s.held.Load())
	}
	// Another stream still moves, and the refused number is still free.
	if err := errors.Join(
		n.receiveOnLane(2, 1, []frame{{frameOpen, 2, nil}, {frameData, 2, []byte{1}}}, Visitor{}),
		n.receiveOnLane(1, 2, []frame{{frameClose, 1, nil}}, Visitor{}),
	); err != nil || s.held.Load() != 0 {
		t.Errorf("%v; %d bytes are held", err, s.held.Load())
	}
	n.close()
	waitEmpty(t, s)
}

func TestWhatIsSilentEnds(t *testing.T) {
	s, n := newTestSession()
	if err := n.receive([]frame{{frameOpen, 1, nil}}, Visitor{}); err != nil {
		t.Fatal(err)
	}
	n.check(time.Now())
	if s.streams.Load() != 1 {
		t.Fatal("a new stream has ended")
	}
	n.streams[1].polledAt = time.Now().Add(-2 * silenceLimit)
	n.check(time.Now())
	waitEmpty(t, s)
	if _, err := n.poll(context.Background(), 1, 1, Visitor{}); !errors.Is(err, errLaneClosed) {
		t.Errorf("a poll of the forgotten lane: %v", err)
	}
	n.check(time.Now().Add(2 * silenceLimit))
	if s.find(n.token) != nil || len(s.users) > 0 {
		t.Error("a silent session is kept")
	}
}

func TestALaneOutlivesASlowAnswer(t *testing.T) {
	s, n := newTestSession()
	if err := n.receive([]frame{{frameOpen, 1, nil}}, Visitor{}); err != nil {
		t.Fatal(err)
	}
	lane := n.streams[1]
	lane.fill()
	lane.filling.readData(1, maxDownBatch, func(b []byte) int { return len(b) })
	lane.seal()
	lane.polledAt = time.Now().Add(-maxDownBatch * time.Second / 8000) // at 64 kbit/s
	n.check(time.Now())
	if lane.removed {
		t.Error("the lane ended while its answer was on the way")
	}
	lane.polledAt = time.Now().Add(-time.Hour)
	n.check(time.Now())
	waitEmpty(t, s)
}

func TestRequestsBeforeASessionCountTowardsTheBound(t *testing.T) {
	var secret mtproto.Secret
	s, n := newTestSession()
	s.Visitor = func(*http.Request) (Visitor, func()) { return Visitor{}, func() {} }
	st := s.state.Load()
	st.key, st.capabilities = new(hostKey), newCapabilities(&st.Settings)
	st.capabilities.Set(secret, "")
	capability := st.capabilities.of(secret)[0]
	bootstrap := st.key.bootstrap(capability, secret, time.Now())
	want := func(status int) {
		t.Helper()
		create := httptest.NewRequest(http.MethodPost, "/api/v1/session", bytes.NewReader(helloFrame))
		create.Header.Set("Authorization", "Bearer "+bootstrap.encode())
		for _, r := range []*http.Request{httptest.NewRequest(http.MethodGet, "/?bridge="+capability.encode(), nil), create} {
			w := httptest.NewRecorder()
			s.Serve(w, r, http.NotFoundHandler())
			if w.Code != status {
				t.Errorf("%s: status %d, want %d", r.Method, w.Code, status)
			}
		}
	}
	for range s.maxRequests() {
		n.user.enter()
	}
	n.close()
	want(http.StatusServiceUnavailable)
	for range s.maxRequests() {
		n.user.leave()
	}
	want(http.StatusOK)
	s.CloseSessions()
	if len(s.users) > 0 {
		t.Error("the user is kept")
	}
}

func TestTheSessionOfABarredUserEnds(t *testing.T) {
	s, n := newTestSession()
	s.Path.(*deafPath).refusal = reason.Expired
	n.check(time.Now())
	if !n.closed() {
		t.Error("it is open")
	}
}

func TestASilentSessionMakesRoom(t *testing.T) {
	s, old := newTestSession()
	if s.open(s.state.Load(), credential{2}, mtproto.Secret{}, Visitor{}) != nil {
		t.Fatal("a live session lost its place")
	}
	old.heard.Add(-int64(time.Minute))
	n := s.open(s.state.Load(), credential{2}, mtproto.Secret{}, Visitor{})
	if n == nil || !old.closed() {
		t.Fatal("a silent session kept its place")
	}
	n.close()
}

func TestAUsersRequestsHaveABound(t *testing.T) {
	s, n := newTestSession()
	entered := 0
	for range 10_000 {
		if n.user.enter() {
			entered++
		}
	}
	n.user.leave()
	if entered != 4*maxStreams || !n.user.enter() {
		t.Errorf("%d entered", entered)
	}
	n.close()
	n = s.open(s.state.Load(), credential{2}, mtproto.Secret{}, Visitor{})
	if n.user.enter() {
		t.Error("a new session has reset the bound")
	}
	n.close()
	for range entered {
		n.user.leave()
	}
	if len(s.users) > 0 {
		t.Error("the user is kept")
	}
}
