package describe

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

// AuditWho names an entry's user, or counts those of a summary.
func AuditWho(e api.AuditEntry) string { return cmp.Or(e.Name, "("+units.Count(e.Count, "user")+")") }

// AuditVia says what a change came through.
func AuditVia(e api.AuditEntry) string {
	switch {
	case e.Via == api.ViaAPI:
		return "API"
	case e.Via == api.ViaFile && e.File != "":
		return e.File
	}
	return e.Via
}

// AuditWhat says what changed, on one line.
func AuditWhat(e api.AuditEntry) string {
	parts := make([]string, len(e.Changes))
	for i, c := range e.Changes {
		parts[i] = describeChange(c)
	}
	settings := strings.Join(parts, "; ")
	switch {
	case settings == "":
		return e.Action
	case e.Action == api.UserChanged:
		return settings
	}
	return e.Action + ": " + settings
}

// auditFields gives settings the names that UserRows has for them, and writes their values.
var auditFields = map[string]struct {
	label string
	show  func(json.RawMessage) string
}{
	"enabled":             {"state", shown("", func(on bool) string { return map[bool]string{true: "enabled", false: "disabled"}[on] })},
	"expiration_rfc3339":  {"expires", shown("never", func(t time.Time) string { return units.Moment(t) })},
	"data_quota_bytes":    {"quota", shown("none", units.Size)},
	"used_bytes":          {"used", shown("", units.Size)},
	"quota_period":        {"quota reset", plain},
	"max_tcp_conns":       {"connections", shown("no limit", strconv.Itoa)},
	"max_unique_ips":      {"addresses", shown("no limit", strconv.Itoa)},
	"rate_limit_up_bps":   {"rate up", shown("no limit", units.Rate)},
	"rate_limit_down_bps": {"rate down", shown("no limit", units.Rate)},
	"user_ad_tag":         {"ad tag", plain},
	"note":                {"note", shown("", func(text string) string { return `"` + text + `"` })},
}

var plain = shown("none", func(text string) string { return text })

// shown returns a function that writes a JSON value of type T. null is the text for no value.
func shown[T any](null string, show func(T) string) func(json.RawMessage) string {
	return func(raw json.RawMessage) string {
		var value *T
		if err := json.Unmarshal(raw, &value); err != nil {
			return string(raw)
		}
		if value == nil {
			return null
		}
		return show(*value)
	}
}

func describeChange(c api.AuditChange) string {
	field, known := auditFields[c.Field]
	if !known {
		field.label, field.show = c.Field, plain
	}
	switch {
	case c.From != nil && c.To != nil:
		return field.label + " " + field.show(c.From) + " → " + field.show(c.To)
	case c.To != nil:
		return field.label + " " + field.show(c.To)
	case c.From != nil:
		return field.label + " was " + field.show(c.From)
	}
	return field.label + " changed"
}
