package telemt

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"mmgate/gateway/internal/config"
)

// Settings are the answers that change only with the config.
type Settings struct {
	Limits  Object // /v1/limits/effective
	Posture Object // /v1/security/posture
}

// SettingsOf takes the timeouts from the first MTProto listener.
func SettingsOf(cfg *config.Config) Settings {
	limits := Object{"middle_proxy": Object{"me2dc_fallback": true}}
	if i := slices.IndexFunc(cfg.Listeners, func(l config.Listener) bool { return l.Protocol == config.ProtocolMTProto }); i >= 0 {
		l := &cfg.Listeners[i]
		limits["timeouts"] = Object{
			"client_handshake_secs": seconds(l.HandshakeTimeout), "client_first_byte_idle_secs": seconds(l.FirstByteTimeout),
			"client_keepalive_secs": seconds(l.Keepalive),
		}
	}
	return Settings{Limits: limits, Posture: Object{
		"api_read_only": false, "api_whitelist_enabled": false, "api_whitelist_entries": 0, "api_auth_header_enabled": cfg.Admin.Token != "",
		"proxy_protocol_enabled": slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool { return len(l.ProxyProtocol) > 0 }),
		"log_level":              logLevel(cfg.Log.Level), "telemetry_core_enabled": true, "telemetry_user_enabled": true,
	}}
}

// seconds rounds up, since clients read a whole number and 0 would mean "off".
func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func logLevel(level slog.Level) string {
	switch {
	case level < slog.LevelInfo:
		return "debug"
	case level < slog.LevelWarn:
		return "normal"
	}
	return "silent"
}

// Whitelist answers /v1/security/whitelist. The API has a token, and no list of addresses.
func Whitelist() Object {
	return stamped(Object{"enabled": false, "entries_total": 0, "entries": []string{}})
}

// Counters answers /v1/stats/zero/all, whose core is what /v1/stats/summary gives.
func Counters(summary Object) Object { return stamped(Object{"core": summary}) }
