package admin

import (
	"runtime"
	"time"

	"mmgate/gateway/internal/reason"
)

// The routes in this file are telemt's, for the bots and panels that poll them.

func (s *Server) systemInfo(*Request) (any, error) {
	return map[string]any{
		"version": s.opts.Version, "target_os": runtime.GOOS, "target_arch": runtime.GOARCH,
		"process_started_at_epoch_secs": s.started.Unix(), "uptime_seconds": time.Since(s.started).Seconds(),
		"config_reload_count": s.opts.Gateway.Metrics.Reloads.Load(),
	}, nil
}

func (s *Server) summary(*Request) (any, error) { return s.clientCounts(), nil }

func (s *Server) clientCounts() map[string]any {
	h := s.handshakes()
	classes := []map[string]any{}
	for _, why := range badHandshakes {
		classes = append(classes, map[string]any{"class": why.String(), "total": h.badByReason[why]})
	}
	return map[string]any{
		"uptime_seconds": time.Since(s.started).Seconds(), "configured_users": s.opts.Users.Len(),
		"connections_total": h.all, "connections_bad_total": h.bad, "handshake_timeouts_total": h.late,
		"connections_bad_by_class": classes,
	}
}

// handshakeCounts sorts the MTProto listeners' clients as the peers do.
type handshakeCounts struct {
	all, bad, late int64
	badByReason    [reason.Max]int64
}

var badHandshakes = []reason.Reason{reason.Stranger, reason.Mode, reason.Clock, reason.Replay, reason.BadHeader}

func (s *Server) handshakes() (h handshakeCounts) {
	for _, l := range s.opts.Gateway.Listeners() {
		if l.Protocol != "mtproto" {
			continue
		}
		h.all += l.Metrics.Totals().Accepted
		for _, why := range badHandshakes {
			n := l.Metrics.Refused[why].Load()
			h.bad += n
			h.badByReason[why] += n
		}
		h.late += l.Metrics.Refused[reason.Silent].Load() + l.Metrics.Refused[reason.SlowHandshake].Load()
	}
	return h
}

func (s *Server) activeAddrs(*Request) (any, error) {
	return list(func(yield func(any) bool) {
		for v := range s.opts.Users.All() {
			if len(v.Addrs) > 0 && !yield(map[string]any{"username": v.Name, "active_ips": v.Addrs}) {
				return
			}
		}
	}), nil
}

func (s *Server) quotas(*Request) (any, error) {
	type quota struct {
		Name      string `json:"username"`
		Quota     int64  `json:"data_quota_bytes"`
		Used      int64  `json:"used_bytes"`
		LastReset int64  `json:"last_reset_epoch_secs"`
	}
	all := []quota{}
	for v := range s.opts.Users.All() {
		if n, limited := v.Quota.Get(); limited {
			all = append(all, quota{v.Name, n, v.Used, lastReset(v)})
		}
	}
	return map[string]any{"users": all}, nil
}
