package middle

import (
	"errors"
	"maps"
	"math/bits"
	"slices"
)

// A Cause says why the tag is off. It is the label in logs and metrics.
type Cause string

// The causes.
const (
	Starting      Cause = "starting"
	NoList        Cause = "no_list"
	Secret        Cause = "secret"
	Unreachable   Cause = "unreachable"
	Clock         Cause = "clock"
	ClockOrSecret Cause = "clock_or_secret"
	NAT           Cause = "nat"
	SOCKS5        Cause = "socks5"
)

var fixes = map[Cause]string{
	Starting:      "wait a few seconds for the links to come up",
	NoList:        "let this host fetch the server list, or save it to a file and set telegram.middle_config",
	Secret:        "let this host fetch the current proxy secret, or save it to a file and set telegram.middle_secret",
	Unreachable:   "let this host connect to the middle proxies in the server list, usually on TCP ports 8888 and 443",
	Clock:         "set this host's clock, for example with timedatectl set-ntp true",
	ClockOrSecret: "check that this host's clock is right to 30 s and that telegram.middle_secret is current",
	NAT:           "allow outgoing UDP to the servers in stun, or set telegram.public_ip (for a way in telegram.egress, its own public_ip) to the address that the internet sees; a NAT that changes source ports cannot carry the tag",
	SOCKS5:        "use a SOCKS5 server that reports its bound address and port, set that way's public_ip in telegram.egress if the server is behind a NAT, or put another way first",
}

// Causes lists every cause.
func Causes() []Cause { return slices.Sorted(maps.Keys(fixes)) }

// Fix tells an operator what to do.
func (c Cause) Fix() string { return fixes[c] }

// A Fault is an error with its cause.
type Fault struct {
	Cause Cause
	Err   error
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// faultOf returns the first Fault in err. The error of a server that did not answer is no
// Fault, so that one from a server that did, which tells more, is preferred.
func faultOf(err error) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	if all, ok := err.(interface{ Unwrap() []error }); ok { // only the outermost is a join
		err = all.Unwrap()[0]
	}
	return &Fault{Unreachable, err}
}

var errStarting = &Fault{Starting, errors.New("no link is up yet")}

// Status is the state of the tag.
type Status struct {
	// Wanted is false until there is a tag to carry. No link is made before.
	Wanted bool
	// Fault is nil when every listed DC has a link.
	Fault *Fault
	DCs   []DCStatus
	// LinksPerDC is how many each DC should have.
	LinksPerDC int
	// Ways has, by name, each way out that has links or has failed to open one.
	Ways map[string]WayStatus
}

// WayStatus is the state of the tag on one way out.
type WayStatus struct {
	Links int    // that take new clients
	Fault *Fault // nil when Links is not 0
}

// DCStatus is the state of one signed DC.
type DCStatus struct {
	DC    int
	Links int    // that take new clients
	Fault *Fault // nil when Links is not 0
}

// Status returns the present state.
func (p *Pool) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status()
}

func (p *Pool) status() Status {
	s := Status{Wanted: p.wanted.Load()}
	if !s.Wanted {
		return s
	}
	s.Fault = p.sources.fault()
	s.LinksPerDC = p.opts.Links
	s.Ways = p.wayStatus()
	listed := p.view.Load().dcPools
	for _, dc := range slices.Sorted(maps.Keys(listed)) {
		dp := listed[dc]
		d := DCStatus{DC: dc, Links: bits.OnesCount32(dp.slots.Load())}
		if d.Links == 0 {
			d.Fault = dp.fault
			if s.Fault == nil || s.Fault.Cause == Starting {
				s.Fault = d.Fault
			}
		}
		s.DCs = append(s.DCs, d)
	}
	return s
}

// report logs the state when its cause has changed.
func (p *Pool) report() {
	s := p.status()
	state := Cause("on")
	if s.Fault != nil {
		state = s.Fault.Cause
	}
	if !s.Wanted {
		p.logged = ""
	}
	if !s.Wanted || state == Starting || state == p.logged {
		return
	}
	p.logged = state
	if s.Fault == nil {
		p.log.Info("the ad tag is on", "dcs", len(s.DCs))
		return
	}
	args := []any{"reason", string(state), "error", s.Fault.Error(), "fix", state.Fix()}
	var off []int
	for _, d := range s.DCs {
		if d.Fault != nil && d.Fault.Cause == state {
			off = append(off, d.DC)
		}
	}
	if off != nil {
		args = append(args, "dcs", off)
	}
	p.log.Warn("the ad tag is off, so clients go direct", args...)
}
