package presence

import "mmgate/gateway/internal/reason"

// Barred says what keeps the user out altogether, whatever their connections. It remembers nothing.
func (a *Account) Barred() reason.Reason {
	now := a.tracker.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.status(a.user.Load(), now)
}
