package webproxy

import (
	"iter"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/liveness"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
)

// Visitor says where a request has come from.
type Visitor struct {
	Addr, Local netip.AddrPort
	Listener    string // its name

	// Cork gathers the writes to the visitor's connection until uncork.
	Cork func() (uncork func())
}

// DataPath takes the streams. Its methods do not wait.
type DataPath interface {
	// Admit takes fd as a connection that must open with secret. It calls s.Closed once it has closed fd, which abort asks for.
	Admit(fd int, secret mtproto.Secret, from Visitor, s Stream) (abort func())
	// CountSockets is told when the proxy's own end of a stream opens (1) or closes (-1), since that takes a descriptor too.
	CountSockets(change int64)
	// Refusal says what keeps a user out altogether, if anything.
	Refusal(mtproto.Secret) reason.Reason
	// Refuse records a refusal, for the metrics and for `user why`.
	Refuse(secret mtproto.Secret, from Visitor, why reason.Reason, detail string)
}

// Stream is a stream as the data path sees it.
type Stream interface {
	liveness.Remote
	// Closed says that the descriptor is closed. After a cut, what was written to it is not delivered.
	Closed(cut bool)
}

// SecretFeed is users.SecretFeed.
type SecretFeed interface {
	Load(all iter.Seq2[mtproto.Secret, string])
	Set(secret mtproto.Secret, domain string)
	Remove(mtproto.Secret)
}

// Options is what a Server needs besides its Settings.
type Options struct {
	Path    DataPath
	KeyFile string // created when the proxy is first turned on

	// Follow has feed told of all users' secrets, in place of an earlier feed. With nil, none is told.
	Follow func(feed SecretFeed)
	// Visitor is called for a user's request, and done when it ends.
	Visitor func(*http.Request) (v Visitor, done func())
	// Draining reports whether this process is stopping, or handing over to another.
	Draining func() bool
}

// Server holds the sessions, and outlives reloads. Any goroutine may call its methods.
type Server struct {
	Options
	state atomic.Pointer[state] // nil until the proxy is first turned on

	held                        atomic.Int64 // bytes in buffers
	streams                     atomic.Int64
	streamsTotal, sessionsTotal atomic.Int64

	mu       sync.RWMutex
	sessions map[credential]*session
	users    map[mtproto.Secret]*user
}

// state is what a reload replaces. Once the proxy has been on, it keeps its key, so that old tokens stay out of the site.
type state struct {
	Settings
	key          *hostKey
	capabilities *capabilities
}

// user is what the sessions of one secret share.
type user struct {
	server   *Server
	secret   mtproto.Secret
	sessions map[*session]bool // guarded by server.mu
	vacant   atomic.Bool       // there is no session
	held     atomic.Int64      // bytes in buffers
	requests atomic.Int64      // that are open, and the running senders of WebSockets
}

// New returns a Server that is off.
func New(opts Options) *Server {
	return &Server{Options: opts, sessions: map[credential]*session{}, users: map[mtproto.Secret]*user{}}
}

// Prepare changes nothing. Calling commit applies the settings, and a new host or path closes the sessions.
func (s *Server) Prepare(settings Settings) (commit func(), err error) {
	old, next := s.state.Load(), &state{Settings: settings}
	switch {
	case old != nil:
		next.key = old.key
	case settings.Host == "":
		return func() {}, nil
	default:
		if next.key, err = loadHostKey(s.KeyFile); err != nil {
			return nil, err
		}
	}
	if old != nil && old.Server() == next.Server() {
		next.capabilities = old.capabilities
		return func() { s.state.Store(next) }, nil
	}
	return func() {
		next.capabilities = newCapabilities(&settings)
		if settings.Host == "" {
			s.Follow(nil)
		} else {
			s.Follow(next.capabilities)
		}
		s.state.Store(next)
		s.CloseSessions()
	}, nil
}

// CloseSessions has every app load the page again. It waits, though not for long, until the streams have left the data path.
func (s *Server) CloseSessions() {
	s.mu.RLock()
	var all []*session
	for _, n := range s.sessions {
		all = append(all, n)
	}
	s.mu.RUnlock()
	for _, n := range all {
		n.close()
	}
	for deadline := time.Now().Add(time.Second); len(all) > 0 && s.streams.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Sessions returns the number of a user's sessions.
func (s *Server) Sessions(secret mtproto.Secret) int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if u := s.users[secret]; u != nil {
		return len(u.sessions)
	}
	return 0
}

func (s *Server) find(token credential) *session {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.sessions[token]
}

// open returns the session of a token, which it makes if there is none. It returns nil if there is no room.
func (s *Server) open(st *state, token credential, secret mtproto.Secret, from Visitor) *session {
	if silent := s.silentSession(st, secret); silent != nil && silent.token != token {
		silent.close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.sessions[token]; n != nil {
		return n
	}
	u := s.users[secret]
	switch {
	case s.Draining(): // under the lock, so that CloseSessions misses none
		return nil
	case u != nil && len(u.sessions) >= st.UserSessions:
		s.Path.Refuse(secret, from, reason.WebSessions, "the user has web.user_sessions")
		return nil
	case len(s.sessions) >= st.Sessions:
		s.Path.Refuse(secret, from, reason.WebSessions, "the gateway has web.sessions")
		return nil
	}
	u = s.userOf(secret)
	n := newSession(u, token, st.Carrier, from)
	s.sessions[token], u.sessions[n] = n, true
	u.vacant.Store(false)
	s.sessionsTotal.Add(1)
	return n
}

// userOf makes the user if there is none. The caller holds mu, and gives the user a session or a request.
func (s *Server) userOf(secret mtproto.Secret) *user {
	u := s.users[secret]
	if u == nil {
		u = &user{server: s, secret: secret, sessions: map[*session]bool{}}
		u.vacant.Store(true)
		s.users[secret] = u
	}
	return u
}

// silentSession returns a session that has missed a poll, if its user has no room for another.
func (s *Server) silentSession(st *state, secret mtproto.Secret) *session {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if u := s.users[secret]; u != nil && len(u.sessions) >= st.UserSessions {
		for n := range u.sessions {
			if time.Since(n.heardAt()) > pollTime+2*checkEvery {
				return n
			}
		}
	}
	return nil
}

func (s *Server) forget(n *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[n.token] != n {
		return
	}
	delete(s.sessions, n.token)
	delete(n.user.sessions, n)
	n.user.vacant.Store(len(n.user.sessions) == 0)
	s.forgetIfUnused(n.user)
}

// forgetIfUnused keeps a user who still has requests, or closing a session would reset their bounds. The caller holds mu.
func (s *Server) forgetIfUnused(u *user) {
	if u.vacant.Load() && u.requests.Load() == 0 && s.users[u.secret] == u {
		delete(s.users, u.secret)
	}
}

// enter counts a request that has no session yet. It returns nil if the user has too many, and otherwise leave follows.
func (s *Server) enter(secret mtproto.Secret) *user {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.userOf(secret)
	if u.requests.Load() >= s.maxRequests() {
		return nil
	}
	u.requests.Add(1)
	return u
}

func (s *Server) maxRequests() int64 {
	const perSession, least = 16, 4 * maxStreams
	return int64(max(perSession*s.state.Load().UserSessions, least))
}

// enter counts a request, unless the user has too many. leave follows true.
func (u *user) enter() bool {
	open := u.requests.Add(1)
	if open > u.server.maxRequests() {
		u.leave()
		return false
	}
	return true
}

func (u *user) leave() {
	open := u.requests.Add(-1)
	if open == 0 && u.vacant.Load() {
		u.server.mu.Lock()
		defer u.server.mu.Unlock()
		u.server.forgetIfUnused(u)
	}
}
