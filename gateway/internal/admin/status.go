package admin

import (
	"net/http"
	"runtime"
	"time"

	"mmgate/gateway/internal/reason"
)

// The routes in this file are telemt's, for the bots and panels that poll them.

// health also warns of the faults that the gateway serves through.
func (s *Server) health(r *Request) (any, error) {
	if err := s.opts.Users.StoreError(); err != nil {
		r.Warnf("%v", err)
	}
	for _, err := range s.opts.Users.FileErrors() {
		r.Warnf("%v", err)
	}
	return map[string]any{"status": "ok", "read_only": false}, nil
}

func (s *Server) ready(r *Request) (any, error) {
	var healthy, total int
	if s.settings.Load().Direct {
		healthy, total = 1, 1
	}
	for _, b := range s.opts.Gateway.Pools.Snapshot() {
		if total++; b.Healthy && !b.Drained {
			healthy++
		}
	}
	accepting := s.opts.Gateway.Accepting()
	data := map[string]any{"ready": true, "status": "ready", "admission_open": accepting, "healthy_upstreams": healthy, "total_upstreams": total}
	switch {
	case !accepting:
		data["reason"] = "admission_closed"
	case healthy == 0 && total > 0:
		data["reason"] = "no_healthy_upstreams"
	default:
		return data, nil
	}
	data["ready"], data["status"], r.status = false, "not_ready", http.StatusServiceUnavailable
	return data, nil
}

func (s *Server) systemInfo(*Request) (any, error) {
	return map[string]any{
		"version": s.opts.Version, "target_os": runtime.GOOS, "target_arch": runtime.GOARCH,
		"process_started_at_epoch_secs": s.started.Unix(), "uptime_seconds": time.Since(s.started).Seconds(),
		"config_reload_count": s.opts.Gateway.Tally.Reloads.Load(),
	}, nil
}

func (s *Server) summary(*Request) (any, error) {
	h := s.handshakes()
	return map[string]any{
		"uptime_seconds": time.Since(s.started).Seconds(), "configured_users": s.opts.Users.Len(),
		"connections_total": h.all, "connections_bad_total": h.bad, "handshake_timeouts_total": h.late,
	}, nil
}

// handshakeCounts sorts the MTProto listeners' clients as the peers do.
type handshakeCounts struct{ all, bad, late int64 }

func (s *Server) handshakes() (h handshakeCounts) {
	for _, l := range s.opts.Gateway.Listeners() {
		if l.Protocol != "mtproto" {
			continue
		}
		h.all += l.Tally.Totals().Accepted
		for _, why := range []reason.Reason{reason.Stranger, reason.Mode, reason.Clock, reason.Replay, reason.BadHeader} {
			h.bad += l.Tally.Refused[why].Load()
		}
		h.late += l.Tally.Refused[reason.Silent].Load() + l.Tally.Refused[reason.SlowHandshake].Load()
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
