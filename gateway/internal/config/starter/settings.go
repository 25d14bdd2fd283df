package starter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/users/pyconfig"
)

// The worker's settings that have a counterpart in our config.
var (
	// ownSettings may differ between workers: each file's value is used.
	ownSettings = []string{"PORT", "LISTEN_ADDR_IPV4", "LISTEN_ADDR_IPV6", "LISTEN_UNIX_SOCK", "MODES", "SECURE_ONLY", "TLS_ONLY", "TLS_DOMAIN"}
	// maskSettings are the gateway's alone after the move.
	maskSettings = []string{"MASK", "MASK_HOST", "MASK_PORT", "MY_DOMAIN"}
	// egressSettings say how Telegram is reached.
	egressSettings = []string{"AD_TAG", "USE_MIDDLE_PROXY", "SOCKS5_HOST", "SOCKS5_PORT", "SOCKS5_USER", "SOCKS5_PASS", "PREFER_IPV6"}
	clientSettings = []string{"PROXY_PROTOCOL", "IGNORE_TIME_SKEW", "CLIENT_KEEPALIVE", "CLIENT_HANDSHAKE_TIMEOUT"}
)

// literal returns a setting's value as Python source, or "" if the file has none.
func (w worker) literal(name string) string {
	for _, s := range w.settings {
		if s.Name == name {
			return s.Literal
		}
	}
	return ""
}

// seconds returns a setting that is a time, in our spelling.
func (w worker) seconds(name string) (string, bool) {
	n, err := strconv.ParseFloat(w.literal(name), 64)
	return strconv.FormatFloat(n, 'f', -1, 64) + "s", err == nil && n >= 1
}

// inConfig reports whether our config gets a counterpart of the setting.
func (w worker) inConfig(s pyconfig.Setting) bool {
	switch s.Name {
	case "CLIENT_KEEPALIVE", "CLIENT_HANDSHAKE_TIMEOUT":
		_, ok := w.seconds(s.Name)
		return ok
	case "PREFER_IPV6":
		return w.preferredFamily() != "auto"
	}
	return slices.Contains(slices.Concat(ownSettings, maskSettings, egressSettings, clientSettings), s.Name)
}

// inRekeyedFile reports whether a setting is copied as it is. The old worker still holds its metrics
// port, and a rekeyed one has no users to report on.
func inRekeyedFile(s pyconfig.Setting) bool {
	switch {
	case s.Literal == "", strings.HasPrefix(s.Name, "METRICS_"):
		return false
	case s.Name == "AD_TAG" && s.Literal == "None": // the worker would not start
		return false
	}
	return !slices.Contains(ownSettings, s.Name) && !slices.Contains(maskSettings, s.Name)
}

// reviewSettings names each setting that the move does not carry over, and refuses to lose a limit or a tag.
func reviewSettings(mode Mode, workers []worker, r *Result) error {
	first := workers[0]
	var left, differing []string
	for _, w := range workers {
		for _, s := range w.settings {
			if s.ForeignLimit && mode != Front {
				return fmt.Errorf("%s: %s looks like a limit for each user, which mmgate does not read and the move would lift; "+
					"remove it from the file, or keep these workers by leaving out --rekey and --direct", w.path, s.Name)
			}
			if !w.inConfig(s) && (mode != Rekey || !inRekeyedFile(s)) && !slices.Contains(left, s.Name) {
				left = append(left, s.Name)
			}
		}
		if mode == Direct && (w.tag() != first.tag() || w.SOCKS5 != first.SOCKS5) {
			return fmt.Errorf("%s and %s differ in their ad tag or SOCKS5 settings, and the gateway has one of each; make them agree, or use --rekey", first.path, w.path)
		}
		for _, name := range slices.Concat(maskSettings, egressSettings, clientSettings) {
			followsDomain := name == "MASK_HOST" && w.MaskHost == w.TLSDomain && first.MaskHost == first.TLSDomain
			if w.literal(name) != first.literal(name) && !followsDomain && name != "IGNORE_TIME_SKEW" && !slices.Contains(differing, name) {
				differing = append(differing, name)
			}
		}
	}
	if len(differing) > 0 {
		r.warn("the files differ in %s; the gateway's config has the values of %s", strings.Join(differing, ", "), first.path)
	}
	if len(left) > 0 && mode == Front {
		r.note("Left to the workers, and not carried into the gateway's config: %s.", strings.Join(left, ", "))
	} else if len(left) > 0 {
		r.warn("not carried over: %s", strings.Join(left, ", "))
	}
	if first.MetricsPort != 0 && mode != Front {
		r.warn("the workers' metrics stop counting; set listen under [metrics], and point billing scripts there: it has the same mtprotoproxy_ series")
	}
	if !first.AdTag.IsZero() && first.tag() == "" {
		r.note("%s: AD_TAG stays off, since SOCKS5_HOST or USE_MIDDLE_PROXY turns it off in the worker.", first.path)
	}
	return nil
}

// tag returns the ad tag that the worker shows, or "".
func (w worker) tag() string {
	if !w.UseMiddleProxy {
		return ""
	}
	return w.AdTag.String()
}

func (w worker) preferredFamily() string {
	switch w.literal("PREFER_IPV6") {
	case "True", "1":
		return "ipv6"
	case "False", "0":
		return "ipv4"
	}
	return "auto"
}

func writeTelegram(d *draft.Draft, mode Mode, w worker) {
	if w.AdTag.IsZero() && w.SOCKS5 == "" && w.preferredFamily() == "auto" {
		return
	}
	d.Blank()
	d.Table("telegram")
	if mode != Direct {
		d.Comment(`As in the workers. These apply with to = "telegram", or a pool's fallback = "telegram".`)
	}
	if w.tag() != "" {
		d.Set("ad_tag", draft.Value(w.tag()), "")
	} else if !w.AdTag.IsZero() {
		d.Comment(fmt.Sprintf("ad_tag = %q   # off, as in the workers", w.AdTag))
	}
	if w.SOCKS5 != "" {
		d.Set("socks5", draft.Value(w.SOCKS5), "")
	}
	if family := w.preferredFamily(); family != "auto" {
		d.Set("prefer", draft.Value(family), "")
	}
}
