package doctor

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/middle"
)

func (e *exam) checkDCs(ctx context.Context) []Finding {
	if !e.Config.LeadsToTelegram() {
		return nil
	}
	table := telegram.NewTable(e.Config.Telegram.DCs)
	if e.Running != nil {
		table = e.Running.DCs() // which knows the addresses that have answered
	}
	dcs := slices.AppendSeq([]int{1, 2, 3, 4, 5, telegram.CDN}, maps.Keys(e.Config.Telegram.DCs.Overrides))
	slices.Sort(dcs)
	return each(ctx, slices.Compact(dcs), func(ctx context.Context, dc int) []Finding {
		return e.tryDC(ctx, dc, table.Route(dc), e.Config.Telegram.DCs.Via)
	})
}

// carriesTag reports whether any client goes through the middle proxies.
func (e *exam) carriesTag() bool {
	return e.Config.LeadsToTelegram() && (e.Config.Telegram.AdTag != nil || e.users().tagged)
}

func (e *exam) checkMiddle(ctx context.Context) []Finding {
	if !e.carriesTag() {
		return nil
	}
	var live middle.Status
	if e.Running != nil {
		live = e.Running.Middle()
	}
	return tryMiddle(ctx, e.Config.Telegram.Middle, live)
}

// tryDC asks a data centre for the first step of a key exchange, through socks unless that is nil.
func (e *exam) tryDC(ctx context.Context, dc int, route telegram.Route, socks *telegram.SOCKS5) []Finding {
	name := "DC " + strconv.Itoa(dc)
	conn, way, err := e.dialDC(ctx, route, socks)
	f := OK.say("it answers %s", way)
	switch {
	case err != nil && socks != nil:
		f = Failure.say("%s", oneLine(err)).withFix("check the address, the user and the password in telegram.socks5, and that the proxy itself reaches Telegram")
	case err != nil:
		f = Failure.say("%s", oneLine(err)).withFix("let this host connect to it, or set telegram.socks5 if its network blocks Telegram")
		f = e.withFirewallHint(f, route.Addrs[0], false)
	default:
		if err := e.call(ctx, conn, dcClient{dc: route.DC, mode: mtproto.Secure}, name); err != nil {
			f = Failure.say("the connection %s opens, but %v", way, err).
				withFix("check its address under [telegram.dc], or set telegram.socks5 to get past a network that filters MTProto")
		}
	}
	if f.Status == Failure && dc == telegram.CDN {
		f.Status = Warning // it serves only some public media, and its built-in address may be out of date
	}
	return about(name, f)
}

func (e *exam) dialDC(ctx context.Context, route telegram.Route, socks *telegram.SOCKS5) (conn net.Conn, way string, err error) {
	ctx, cancel := e.step(ctx)
	defer cancel()
	if socks == nil {
		conn, addr, err := telegram.Race(ctx, route.Addrs, func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
		})
		return conn, "at " + addr.String(), err
	}
	fd, _, err := socks.Connect(ctx, route)
	if err == nil {
		conn, err = adopt(fd)
	}
	return conn, "through the SOCKS5 proxy " + socks.URL().Host, err
}

// adopt wraps fd in a net.Conn. It closes fd, even when it fails.
func adopt(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", ", and ") }

// tryMiddle opens and closes a link to the middle proxies of each DC. live is the state of a running
// gateway's own links, or zero.
func tryMiddle(ctx context.Context, o middle.Options, live middle.Status) (found []Finding) {
	report := middle.Check(ctx, o)
	for _, err := range report.Stale {
		found = append(found, Warning.say("the last good copy stands in: %s", oneLine(err)).
			withFix("let this host fetch it again, or set telegram.middle_config and telegram.middle_secret to current files"))
	}
	if report.Fault != nil {
		return append(found, faultFinding(report.Fault))
	}
	var order []middle.Cause // "" for the DCs that work
	groups := map[middle.Cause][]middle.DCReport{}
	for _, dc := range report.DCs {
		var cause middle.Cause
		if dc.Fault != nil {
			cause = dc.Fault.Cause
		}
		if groups[cause] == nil {
			order = append(order, cause)
		}
		groups[cause] = append(groups[cause], dc)
	}
	for _, cause := range order {
		found = append(found, groupFinding(groups[cause]))
	}
	if len(groups[""]) == len(report.DCs) && live.Fault != nil && live.Fault.Cause != middle.Starting {
		found = append(found, Warning.say("the gateway's own links are not up: %s", oneLine(live.Fault)).
			withFix("it tries again by itself, and at once after mmgate reload"))
	}
	return found
}

// groupFinding returns one finding for DCs that had the same result.
func groupFinding(dcs []middle.DCReport) Finding {
	f := OK.say("the middle proxies take links, and see this host as %v", dcs[0].Public)
	if dcs[0].Fault != nil {
		f = faultFinding(dcs[0].Fault)
	}
	numbers := make([]string, len(dcs))
	for i, dc := range dcs {
		numbers[i] = strconv.Itoa(dc.DC)
	}
	f.Subject = "DC " + strings.Join(numbers, ", ")
	return f
}

func faultFinding(fault *middle.Fault) Finding {
	return Failure.say("the ad tag is off: %s", oneLine(fault)).withFix("%s", fault.Cause.Fix())
}
