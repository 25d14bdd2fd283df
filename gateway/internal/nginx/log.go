package nginx

import (
	"path/filepath"
	"slices"
	"strings"
)

func (s *session) accessLog() (list settings) {
	logs := s.all("access_log")
	if slices.ContainsFunc(logs, func(d *directive) bool { return d.arg() == "off" }) {
		return nil
	}
	for _, d := range logs {
		switch {
		case d.arg() == "/dev/null":
		case len(list) > 0:
			s.warn(d, "is left out: a listener has one access log")
		case strings.Contains(d.arg(), "$"):
			s.warn(d, "is left out: an access log has a fixed name")
		default:
			place := s.logPlace(d.arg())
			list.add("access_log", place, d)
			s.note(d, "%s gets its lines in mmgate's own format", place)
			if slices.ContainsFunc(d.args, func(arg string) bool { return strings.HasPrefix(arg, "if=") }) {
				s.warn(d, "its condition is left out: every connection gets a line")
			}
		}
	}
	return list
}

func (c *converter) logPlace(place string) string {
	switch {
	case place == "/dev/stdout", place == "/proc/self/fd/1":
		return "stdout"
	case place == "/dev/stderr", place == "/proc/self/fd/2":
		return "stderr"
	case strings.HasPrefix(place, "syslog:") && strings.Contains(place, "tag="):
		return place
	case strings.HasPrefix(place, "syslog:"): // the receiver may filter by nginx's tag
		return place + ",tag=nginx"
	case c.LogDir != "" && (!filepath.IsAbs(place) || strings.HasPrefix(place, "/var/log/nginx/")):
		return filepath.Join(c.LogDir, filepath.Base(place))
	case !filepath.IsAbs(place): // it starts at a prefix that is compiled into nginx, so put it beside our config
		return filepath.Base(place)
	}
	return place
}
