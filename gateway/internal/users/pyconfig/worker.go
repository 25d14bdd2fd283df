package pyconfig

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

// Worker is how the worker that reads the file behaves, with its defaults filled in.
type Worker struct {
	Port                               int
	ListenIPv4, ListenIPv6, ListenUnix string // "" where it does not listen
	ProxyProtocol                      bool
	Modes                              mtproto.Mode
	TLSDomain                          string
	Mask                               bool
	MaskHost                           string
	MaskPort                           int
	MyDomain                           string // the host in its links
	AdTag                              record.AdTag
	UseMiddleProxy                     bool
	FastMode                           bool
	SOCKS5                             string // a URL, which may hold a password
	MetricsPort                        int
	IgnoreTimeSkew                     bool

	// Faults names the settings that could not be read and are left at their
	// defaults. They are apart from File.Warnings, since no user depends on them.
	Faults []string
}

type settings struct {
	*scope
	faults []string
}

func (s *scope) worker() Worker {
	c := settings{scope: s}
	w := Worker{
		Port:          c.port("PORT", 3256),
		ListenIPv4:    c.text("LISTEN_ADDR_IPV4", "0.0.0.0"),
		ListenIPv6:    c.text("LISTEN_ADDR_IPV6", "::"),
		ListenUnix:    c.text("LISTEN_UNIX_SOCK", ""),
		ProxyProtocol: c.flag("PROXY_PROTOCOL", false),
		Modes:         c.modes(),
		TLSDomain:     c.text("TLS_DOMAIN", "www.google.com"),
		Mask:          c.flag("MASK", true),
		MaskPort:      c.port("MASK_PORT", 443),
		MyDomain:      c.text("MY_DOMAIN", ""),
		AdTag:         c.adTag(),
		FastMode:      c.flag("FAST_MODE", true),
		SOCKS5:        c.socks5(),
		MetricsPort:   c.port("METRICS_PORT", 0),
	}
	w.IgnoreTimeSkew = c.flag("IGNORE_TIME_SKEW", false)
	w.MaskHost = c.text("MASK_HOST", w.TLSDomain)
	w.UseMiddleProxy = c.flag("USE_MIDDLE_PROXY", !w.AdTag.IsZero()) && w.SOCKS5 == ""
	w.Faults = c.faults
	return w
}

func (c *settings) fault(key, want string) {
	e, _ := c.vars.get(key)
	c.faults = append(c.faults, fmt.Sprintf("%s: %s is ignored; write %s", c.place(e.line), key, want))
}

func (c *settings) flag(key string, byDefault bool) bool {
	if e, ok := c.vars.get(key); ok {
		return truth(e.value)
	}
	return byDefault
}

// text gives "" for None or False, which turn a setting off.
func (c *settings) text(key, byDefault string) string {
	e, ok := c.vars.get(key)
	if text, isText := e.value.(string); isText || ok && !truth(e.value) {
		return strings.Clone(strings.TrimSpace(text))
	}
	if ok {
		c.fault(key, "a string")
	}
	return byDefault
}

func (c *settings) port(key string, byDefault int) int {
	e, _ := c.vars.get(key)
	if n, ok := wholeNumberOf(e.value); ok && 0 < n && n <= math.MaxUint16 {
		return int(n)
	}
	if truth(e.value) {
		c.fault(key, "a number from 1 to 65535")
	}
	return byDefault
}

func (c *settings) modes() mtproto.Mode {
	modes := mtproto.AllModes
	e, given := c.vars.get("MODES")
	if d, ok := e.value.(*dict); ok {
		for _, mode := range []mtproto.Mode{mtproto.Classic, mtproto.Secure, mtproto.TLS} {
			if on, _ := d.get(mode.String()); !truth(on.value) {
				modes &^= mode
			}
		}
	} else if given {
		c.fault("MODES", `a dict like {"tls": True}`)
	}
	if c.flag("SECURE_ONLY", !modes.Has(mtproto.Classic)) {
		modes &^= mtproto.Classic
	} else {
		modes |= mtproto.Classic
	}
	if c.flag("TLS_ONLY", false) {
		modes &= mtproto.TLS
	}
	return cmp.Or(modes, mtproto.TLS) // the worker turns tls on when nothing else is
}

func (c *settings) adTag() record.AdTag {
	tag, err := record.ParseAdTag(strings.Join(strings.Fields(c.text("AD_TAG", "")), "")) // bytes.fromhex skips spaces
	if err != nil {
		c.fault("AD_TAG", "the 32 hex digits that @MTProxybot gave")
	}
	return tag
}

func (c *settings) socks5() string {
	host, port := c.text("SOCKS5_HOST", ""), c.port("SOCKS5_PORT", 0)
	if host == "" || port == 0 {
		return ""
	}
	u := url.URL{Scheme: "socks5", Host: net.JoinHostPort(host, strconv.Itoa(port))}
	if user := c.text("SOCKS5_USER", ""); user != "" {
		password := c.text("SOCKS5_PASS", "")
		if e, _ := c.vars.get("SOCKS5_PASS"); password != "" {
			password, _ = e.value.(string) // spaces around it are part of it
		}
		u.User = url.UserPassword(user, password)
	}
	return u.String()
}

// LoopbackAdvice returns the settings that keep a worker on loopback. Told to listen on ::1 on a
// host without IPv6, a worker would not start.
func LoopbackAdvice(hasIPv6 bool) string {
	if hasIPv6 {
		return `LISTEN_ADDR_IPV4 = "127.0.0.1" and LISTEN_ADDR_IPV6 = "::1"`
	}
	return `LISTEN_ADDR_IPV4 = "127.0.0.1" and LISTEN_ADDR_IPV6 = None`
}
