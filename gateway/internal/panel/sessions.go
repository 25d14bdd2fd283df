package panel

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	sessionLife = 12 * time.Hour
	sessionIdle = 2 * time.Hour
	maxSessions = 32

	codeLife = 10 * time.Minute
	maxCodes = 8
)

// sessions holds those who have logged in, and the one-time codes. Both are kept as hashes, so
// the time that a search takes tells nothing. Past a bound, the one unused for longest goes.
type sessions struct {
	mu    sync.Mutex
	open  []*session
	codes []code
}

type session struct {
	hash          [sha256.Size]byte
	started, used time.Time
	notices       atomic.Pointer[[]notice] // for the next page
}

type code struct {
	hash [sha256.Size]byte
	made time.Time
}

func hashOf(secret string) [sha256.Size]byte { return sha256.Sum256([]byte(secret)) }

// start returns a new session's cookie.
func (s *sessions) start(now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	cookie := rand.Text()
	slices.SortFunc(s.open, func(a, b *session) int { return b.used.Compare(a.used) })
	s.open = append(s.open[:min(len(s.open), maxSessions-1)], &session{hash: hashOf(cookie), started: now, used: now})
	return cookie
}

// find returns nil for a session that has ended. Only a person's own request keeps one from going idle.
func (s *sessions) find(cookie string, byPerson bool, now time.Time) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	hash := hashOf(cookie)
	for _, found := range s.open {
		if found.hash == hash && now.Sub(found.started) < sessionLife && now.Sub(found.used) < sessionIdle {
			if byPerson {
				found.used = now
			}
			return found
		}
	}
	return nil
}

func (s *sessions) end(ended *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = slices.DeleteFunc(s.open, func(other *session) bool { return other == ended })
}

func (s *sessions) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open, s.codes = nil, nil
}

func (s *sessions) newCode(now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := rand.Text()
	s.codes = append(s.codes[max(len(s.codes)-maxCodes+1, 0):], code{hashOf(text), now})
	return text
}

// spendCode reports whether the code was good. It never is again.
func (s *sessions) spendCode(text string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	hash := hashOf(text)
	i := slices.IndexFunc(s.codes, func(c code) bool { return c.hash == hash && now.Sub(c.made) < codeLife })
	if i < 0 {
		return false
	}
	s.codes = slices.Delete(s.codes, i, i+1)
	return true
}
