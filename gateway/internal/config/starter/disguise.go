package starter

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/config"
)

// sharedDisguise keeps the links working that worked with the workers.
func sharedDisguise(o Options, workers []worker, r *Result) (m disguise, err error) {
	first := workers[0]
	modes := first.Modes
	for _, w := range workers {
		if o.Mode != Front {
			modes |= w.Modes // the gateway answers each mode itself
		} else if w.Modes != first.Modes {
			modes &= w.Modes
			r.warn("%s and %s differ in MODES; only the modes that every worker has are served", first.path, w.path)
		}
		if domain := domainOf(w.TLSDomain); !slices.Contains(m.domains, domain) {
			m.domains = append(m.domains, domain)
			if !strings.EqualFold(domain, w.TLSDomain) {
				r.note("%s: TLS_DOMAIN is %q, so new links name %s. Those handed out keep working.", w.path, w.TLSDomain, domain)
			}
		}
		m.ignoreTimeSkew = m.ignoreTimeSkew || w.IgnoreTimeSkew
	}
	m.modes = modes.Names()
	if len(m.modes) == 0 {
		return m, errors.New("no mode is on in every worker; make their MODES agree")
	}

	switch site := hostIn(first.MaskHost); {
	case !first.Mask || site == "": // a worker that cannot dial its mask site hangs up on strangers
		m.mask = new("")
	case site != m.domains[0] || first.MaskPort != 443:
		m.mask = new(net.JoinHostPort(site, strconv.Itoa(first.MaskPort)))
	}
	m.host = hostIn(first.MyDomain)
	if m.host == "" && first.MyDomain != "" && o.Host == "" {
		r.warn("%s: MY_DOMAIN is not a host name, and is not carried over; set public_host under [mtproto]", first.path)
	}
	return m, nil
}

// domainOf returns the name for new links. A worker copies TLS_DOMAIN into its links whatever it
// holds, and lets a client in by the secret alone. The gateway does too, so any name keeps those links.
func domainOf(tlsDomain string) string {
	host := hostIn(tlsDomain)
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return defaultDomain
	}
	return host
}

// hostIn returns the name or address in text such as "https://example.org:443/", or "" if there is none.
func hostIn(text string) string {
	if host, err := config.ParseHost(text); err == nil {
		return host
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	host, _ := config.ParseHost(u.Hostname()) // "" with an error
	return host
}
