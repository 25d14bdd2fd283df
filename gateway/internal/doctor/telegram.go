package doctor

import (
	"context"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
)

func (e *exam) checkDCs(ctx context.Context) []Finding {
	if !e.Config.LeadsToTelegram() {
		return nil
	}
	ways := e.Config.Telegram.Middle.Ways
	if len(ways) == 0 {
		ways = []egress.Way{{}}
	}
	dcs := slices.AppendSeq([]int{1, 2, 3, 4, 5, telegram.CDN}, maps.Keys(e.Config.Telegram.DCs.Overrides))
	slices.Sort(dcs)
	return each(ctx, slices.Compact(dcs), func(ctx context.Context, dc int) []Finding {
		found := each(ctx, ways, func(ctx context.Context, way egress.Way) []Finding {
			return e.tryDC(ctx, dc, way, len(ways) > 1 || !way.IsDirect())
		})
		// The CDN serves only some public media, and its built-in address may be out of date.
		if dc == telegram.CDN || slices.ContainsFunc(found, isOK) {
			failuresToWarnings(found)
		}
		return found
	})
}

func isOK(f Finding) bool { return f.Status == OK }

func failuresToWarnings(found []Finding) {
	for i := range found {
		if found[i].Status == Failure {
			found[i].Status = Warning
		}
	}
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

// tryDC asks a data centre for the first step of a key exchange, by one way out.
func (e *exam) tryDC(ctx context.Context, dc int, way egress.Way, nameWay bool) []Finding {
	name, route := "DC "+strconv.Itoa(dc), e.addressesOf(dc, way)
	dialing, cancel := e.step(ctx)
	defer cancel()
	conn, addr, err := way.Connect(dialing, route.Addrs)
	where := "at " + addr.String()
	if nameWay {
		where += " by the way out " + strconv.Quote(way.String())
	}
	f := OK.say("it answers %s", where)
	switch {
	case err != nil && way.IsProxied():
		f = Failure.say("%v", err).withFix("check the address, the user and the password in telegram.socks5 or telegram.egress, and that the proxy itself reaches Telegram")
	case err != nil && !way.IsDirect():
		f = Failure.say("%v", err).withFix("check that way in telegram.egress, and its routes; replies to a device also need rp_filter = 2 or 0")
	case err != nil:
		f = Failure.say("%v", err).withFix("let this host connect to it, or set telegram.egress or telegram.socks5 if its network blocks Telegram")
		f = e.withFirewallHint(f, route.Addrs[0], false)
	default:
		if err := e.call(ctx, conn, dcClient{dc: route.DC, mode: mtproto.Secure}, name); err != nil {
			f = Failure.say("the connection %s opens, but %v", where, err).
				withFix("check its address under [telegram.dc], or add a way to telegram.egress to get past a network that filters MTProto")
		}
	}
	return about(name, f)
}

// addressesOf prefers the running gateway's table, which knows the addresses that have answered.
func (e *exam) addressesOf(dc int, way egress.Way) telegram.Route {
	if e.Running != nil {
		if table := e.Running.Egress().Table(way); table != nil {
			return table.Route(dc)
		}
	}
	return telegram.NewTable(e.Config.Telegram.DCs).Route(dc)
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
	type outcome struct {
		way   egress.Way
		cause middle.Cause // "" for the DCs that work
	}
	var order []outcome
	groups := map[outcome][]middle.DCReport{}
	linked := map[int]bool{} // by some way
	for _, dc := range report.DCs {
		key := outcome{way: dc.Way}
		if dc.Fault != nil {
			key.cause = dc.Fault.Cause
		}
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], dc)
		linked[dc.DC] = linked[dc.DC] || dc.Fault == nil
	}
	allLinked := !slices.Contains(slices.Collect(maps.Values(linked)), false)
	for _, key := range order {
		switch dcs := groups[key]; {
		case key.cause == "" || !allLinked:
			found = append(found, groupFinding(dcs, len(o.Ways) > 0))
		case !o.DirectLinks: // with which links take whichever way works
			f := groupFinding(dcs, true)
			f.Status, f.Detail = Warning, "this way carries its clients untagged: "+oneLine(dcs[0].Fault)
			found = append(found, f)
		}
	}
	if allLinked && live.Fault != nil && live.Fault.Cause != middle.Starting {
		found = append(found, Warning.say("the gateway's own links are not up: %s", oneLine(live.Fault)).
			withFix("it tries again by itself, and at once after mmgate reload"))
	}
	return found
}

// groupFinding returns one finding for DCs that had the same result by one way.
func groupFinding(dcs []middle.DCReport, nameWay bool) Finding {
	f := OK.say("the middle proxies take links, and see this host as %v", dcs[0].Public)
	if dcs[0].Fault != nil {
		f = faultFinding(dcs[0].Fault)
	}
	numbers := make([]string, len(dcs))
	for i, dc := range dcs {
		numbers[i] = strconv.Itoa(dc.DC)
	}
	f.Subject = "DC " + strings.Join(numbers, ", ")
	if nameWay {
		f.Subject += " by " + dcs[0].Way.String()
	}
	return f
}

func faultFinding(fault *middle.Fault) Finding {
	return Failure.say("the ad tag is off: %s", oneLine(fault)).withFix("%s", fault.Cause.Fix())
}
