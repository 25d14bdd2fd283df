package front

import (
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/users/presence"
)

// meter holds everything that a connection's bytes count against. It implements relay.BillingMeter.
type meter struct {
	traffic   *metrics.Traffic
	lease     presence.Lease    // empty unless the client is a user
	throttle  *limit.Throttle   // nil unless the listener has a rate
	backend   *balancer.Backend // nil unless the destination is a pool
	dcAddress *telegram.Address // the DC address that was dialled, until it has answered
	record    *logRecord        // nil unless the connection is logged
}

// Allow applies the listener's rate, then the user's rate and quota.
func (m *meter) Allow(up bool, want int) (n int, wait time.Duration) {
	if m.throttle != nil {
		want, wait = m.throttle.Allow(up, want)
		if want == 0 {
			return 0, wait
		}
	}
	return m.lease.Allow(up, want)
}

// Spend is Hold and Bill at once.
func (m *meter) Spend(up bool, n int) {
	m.noteAnswer(up, n)
	m.charge(up, n)
}

// Hold counts bytes against the rates and the quota, before they are known to be delivered.
func (m *meter) Hold(up bool, n int) {
	m.noteAnswer(up, n)
	m.lease.Hold(up, n)
	if m.throttle != nil {
		m.throttle.Spend(up, n)
	}
}

// Bill counts held bytes as delivered.
func (m *meter) Bill(up bool, n int) {
	m.lease.Bill(up, n)
	m.count(up, n)
}

// noteAnswer marks a DC's address as good when its first bytes are relayed.
func (m *meter) noteAnswer(up bool, n int) {
	if m.dcAddress != nil && !up && n > 0 {
		m.dcAddress.Answered()
		m.dcAddress = nil
	}
}

func (m *meter) charge(up bool, n int) {
	m.lease.Spend(up, n)
	if m.throttle != nil {
		m.throttle.Spend(up, n)
	}
	m.count(up, n)
}

// count adds to the listener's, the backend's and the access log's counters.
func (m *meter) count(up bool, n int) {
	if n <= 0 {
		return
	}
	sent, received := countTraffic(m.traffic, m.backend, up, n)
	if m.record != nil {
		m.record.entry.Up += sent
		m.record.entry.Down += received
	}
}

// countTraffic counts n bytes for a listener and a backend, which may be nil. It returns n under its direction.
func countTraffic(traffic *metrics.Traffic, backend *balancer.Backend, up bool, n int) (sent, received uint64) {
	if up {
		sent = uint64(n) //nolint:gosec // never negative
		traffic.Up.Add(int64(n))
	} else {
		received = uint64(n) //nolint:gosec // never negative
		traffic.Down.Add(int64(n))
	}
	if backend != nil {
		backend.AddBytes(sent, received)
	}
	return sent, received
}

func (m *meter) releaseBackend() {
	if m.backend != nil {
		m.backend.Release()
		m.backend = nil
	}
}

// userName is empty for a client that is not a user.
func (m *meter) userName() string {
	if account := m.lease.Account(); account != nil {
		return account.Name()
	}
	return ""
}
