package telemt

import (
	"slices"
	"time"

	"mmgate/gateway/internal/telegram/middle"
)

// The API is served only once the gateway has started.
const (
	ready    = "ready"
	complete = 100
)

// Gates answers /v1/runtime/gates. As in telemt, middle proxies that are not used count as ready.
func Gates(accepting bool, tag middle.Status) Object {
	mode := "direct"
	if hasLinks(tag) {
		mode = "middle"
	}
	return Object{
		"accepting_new_connections": accepting, "route_mode": mode,
		"use_middle_proxy": tag.Wanted, "me_runtime_ready": tag.Fault == nil,
		"me2dc_fallback_enabled": true, "reroute_active": tag.Fault != nil,
		"startup_status": ready, "startup_stage": ready, "startup_progress_pct": complete,
	}
}

func hasLinks(tag middle.Status) bool {
	return slices.ContainsFunc(tag.DCs, func(dc middle.DCStatus) bool { return dc.Links > 0 })
}

// Initialization answers /v1/runtime/initialization.
func Initialization(started time.Time, tag middle.Status) Object {
	me, mode := Object{"status": ready}, "direct"
	switch {
	case !tag.Wanted:
		me["status"] = "skipped"
	case tag.Fault == nil:
	case tag.Fault.Cause == middle.Starting:
		me["status"] = "initializing"
	default:
		me["status"], me["last_error"] = "failed", tag.Fault.Error()
	}
	if hasLinks(tag) {
		mode = "middle_proxy"
	}
	return Object{
		"status": ready, "current_stage": ready, "progress_pct": complete, "started_at_epoch_secs": started.Unix(),
		"degraded": tag.Fault != nil, "transport_mode": mode, "me": me,
	}
}

// DCs answers /v1/stats/dcs.
func DCs(tag middle.Status) Object {
	rows := []Object{}
	for _, dc := range tag.DCs {
		row := coverage(dc.Links, tag.LinksPerDC)
		row["dc"] = dc.DC
		rows = append(rows, row)
	}
	answer := middleAnswer(tag)
	answer["dcs"] = rows
	return answer
}

// Writers answers /v1/stats/me-writers. Without a tag there is no summary, since bots raise an alarm at a coverage of 0.
func Writers(tag middle.Status) Object {
	answer := middleAnswer(tag)
	if !tag.Wanted {
		return answer
	}
	links := 0
	for _, dc := range tag.DCs {
		links += dc.Links
	}
	summary := coverage(links, tag.LinksPerDC*len(tag.DCs))
	summary["configured_dc_groups"] = len(tag.DCs)
	answer["summary"] = summary
	return answer
}

// Minimal answers /v1/stats/minimal/all.
func Minimal(tag middle.Status) Object {
	return Available(Object{"me_writers": Writers(tag), "dcs": DCs(tag)})
}

func middleAnswer(tag middle.Status) Object {
	answer := stamped(Object{"middle_proxy_enabled": tag.Wanted})
	if !tag.Wanted {
		answer["reason"] = sourceUnavailable
	}
	return answer
}

func coverage(alive, required int) Object {
	return Object{"alive_writers": alive, "required_writers": required, "coverage_pct": min(100*float64(alive)/float64(max(required, 1)), 100)}
}
