package rpc

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Bounds on a server list, which come to 16 links and one goroutine for each DC.
const (
	MaxListDCs     = 64
	MaxListServers = 64 // for one DC; further ones are ignored
)

// A List names the middle proxies of each signed DC.
type List struct {
	Servers map[int][]netip.AddrPort
	Default int // the DC whose servers take every unlisted DC
}

// ParseList reads the format of getProxyConfig: statements that end in ";" and
// comments that start with "#". Statements other than proxy_for, proxy and
// default are skipped.
func ParseList(text string) (List, error) {
	list := List{Servers: map[int][]netip.AddrPort{}}
	var words []string
	line, start := 0, 0
	for rest := range strings.Lines(text) {
		line++
		rest, _, _ = strings.Cut(rest, "#")
		for ended := true; ended; {
			var part string
			part, rest, ended = strings.Cut(rest, ";")
			if len(words) == 0 {
				start = line
			}
			words = append(words, strings.Fields(part)...)
			if !ended || len(words) == 0 {
				continue
			}
			if err := list.apply(words); err != nil {
				return List{}, fmt.Errorf("line %d: %w", start, err)
			}
			words = words[:0]
		}
	}
	if len(words) > 0 {
		return List{}, fmt.Errorf(`line %d: no ";" ends the statement: the list is cut short, or is not a server list`, start)
	}
	if len(list.Servers) == 0 {
		return List{}, errors.New(`no server is listed: expected lines such as "proxy_for 2 149.154.161.144:8888;"`)
	}
	return list, nil
}

func (l *List) apply(words []string) (err error) {
	switch verb, args := words[0], words[1:]; {
	case verb == "default" && len(args) == 1:
		l.Default, err = parseDC(args[0])
		return err
	case verb == "proxy_for" && len(args) == 2:
		return l.add(args[0], args[1])
	case verb == "proxy" && len(args) == 1:
		return l.add("0", args[0])
	case verb == "default" || verb == "proxy" || slices.Contains(words, "proxy_for"):
		return errors.New(`expected "proxy_for DC IP:PORT;" or "default DC;": is a ";" missing?`)
	}
	return nil
}

func (l *List) add(number, server string) error {
	dc, err := parseDC(number)
	if err != nil {
		return err
	}
	addr, err := netip.ParseAddrPort(server)
	if err != nil || addr.Port() == 0 {
		return fmt.Errorf("%.60q is not IP:PORT or [IPv6]:PORT", server)
	}
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	known := l.Servers[dc]
	if known == nil && len(l.Servers) == MaxListDCs {
		return fmt.Errorf("more than %d DCs", MaxListDCs)
	}
	if len(known) < MaxListServers && !slices.Contains(known, addr) {
		l.Servers[dc] = append(known, addr)
	}
	return nil
}

func parseDC(s string) (int, error) {
	dc, err := strconv.ParseInt(s, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%.60q is not a DC number", s)
	}
	return int(dc), nil
}
