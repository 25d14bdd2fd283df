// Package health judges what is known about a gateway, and says what is wrong and what to do.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/certs"
)

// Facts are the state of a running gateway's parts at one moment.
type Facts struct {
	Accepting bool
	Direct    bool // some clients can go straight to Telegram, with no backend
	Pools     []Pool
	Backends  []api.Backend
	Tag       api.TagStatus
	Egress    []api.EgressStatus
	Blocks    []api.Block
	TagFix    string
	Store     error
	Files     []error
	Clashes   []api.Clash
	Fleet     *api.FleetStatus
	Address   *api.AddressStatus

	Certificates []certs.Status
	Webhooks     []api.WebhookStatus

	// ClockAhead is how far this host's clock is from the time that clients agree on, or 0.
	ClockAhead time.Duration
}

// Pool is where a pool stands in the config.
type Pool struct {
	Name      string
	Fallbacks []string // the pools that its clients try next, in order
	Telegram  bool     // after those they go straight to Telegram
	Hop       bool     // its backends are far ends, whose errors say what to do
	HasUsers  bool     // a listener sends it MTProto clients
}

// Serving reports whether clients are accepted and have somewhere to go.
func (f *Facts) Serving() bool {
	return f.Accepting && (f.Direct || len(f.Backends) == 0 || slices.ContainsFunc(f.Backends, usable))
}

func usable(b api.Backend) bool { return b.Healthy && !b.Drained }

// PoolStatus counts a pool's backends by state.
func (f *Facts) PoolStatus(name string) api.PoolStatus {
	s := api.PoolStatus{Name: name}
	for _, b := range f.Backends {
		switch {
		case b.Pool != name:
		case b.Drained:
			s.Drained++
		case b.Healthy:
			s.Up++
		default:
			s.Down++
		}
	}
	return s
}

// Problems lists what is wrong, outages first.
func (f *Facts) Problems() []api.Problem {
	problems := []api.Problem{}
	if !f.Accepting {
		problems = append(problems, api.Problem{
			Kind: "draining", Outage: true, AffectsUsers: true,
			Message: "the gateway is stopping, and takes no new clients",
			Fix:     "start it again; mmgate upgrade replaces it with no pause",
		})
	}
	for _, pool := range f.Pools {
		problems = append(problems, f.poolProblems(pool)...)
	}
	problems = append(problems, f.egressProblems()...)
	problems = append(problems, f.blockProblems()...)
	problems = append(problems, f.telegramProblems()...)
	problems = append(problems, f.certificateProblems(time.Now())...)
	problems = append(problems, f.storageProblems()...)
	problems = append(problems, f.webhookProblems(time.Now())...)
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(problems, func(a, b api.Problem) int { return rank[a.Outage] - rank[b.Outage] })
	return problems
}

func (f *Facts) poolProblems(pool Pool) []api.Problem {
	count := f.PoolStatus(pool.Name)
	restart := "start or restart them; mmgate backend ls shows each one's error, and mmgate doctor tries the whole path"
	if pool.Hop {
		restart = "do as the error says; mmgate backend ls shows each far end's, and mmgate doctor tries the whole path"
	}
	switch {
	case count.Up > 0 && count.Down == 0:
		return nil
	case count.Up > 0:
		return []api.Problem{{
			Kind: "backend_down", Fix: restart,
			Message: fmt.Sprintf("pool %q has %d of %d backends down (%s)", pool.Name, count.Down, count.Up+count.Down+count.Drained, f.firstFailure(pool.Name)),
		}}
	}
	p := api.Problem{Kind: "pool_down", Fix: restart}
	switch {
	case count.Down == 0:
		p.Message, p.Fix = fmt.Sprintf("every backend of pool %q is drained", pool.Name), "put one back with mmgate backend resume"
	case count.Drained == 0:
		p.Message = fmt.Sprintf("every backend of pool %q is down (%s)", pool.Name, f.firstFailure(pool.Name))
	default:
		p.Message = fmt.Sprintf("every backend of pool %q is down or drained (%s)", pool.Name, f.firstFailure(pool.Name))
	}
	if fallback := f.workingFallback(pool); fallback != "" {
		p.Message += ", so its clients go to " + fallback
	} else {
		p.Message += ", so its clients are not served"
		p.Outage = true
	}
	p.AffectsUsers = pool.HasUsers
	return []api.Problem{p}
}

func (f *Facts) firstFailure(pool string) string {
	i := slices.IndexFunc(f.Backends, func(b api.Backend) bool { return b.Pool == pool && !b.Healthy && !b.Drained })
	return f.Backends[i].Addr + ": " + cmp.Or(f.Backends[i].Error, f.Backends[i].State)
}

// workingFallback names what serves a pool's clients in its place, or returns "".
func (f *Facts) workingFallback(pool Pool) string {
	for _, name := range pool.Fallbacks {
		if f.PoolStatus(name).Up > 0 {
			return "pool " + strconv.Quote(name)
		}
	}
	if pool.Telegram {
		return "Telegram directly"
	}
	return ""
}

func (f *Facts) telegramProblems() (problems []api.Problem) {
	if f.Tag.State == api.TagOff {
		where := ""
		if len(f.Tag.DCs) > 0 {
			where = " for DC " + listDCs(f.Tag.DCs)
		}
		problems = append(problems, api.Problem{
			Kind: "tag_off", AffectsUsers: true, Fix: f.TagFix,
			Message: fmt.Sprintf("the ad tag is off%s (%s), so clients go direct and see no promoted channel", where, f.Tag.Error),
		})
	}
	if f.Address != nil && f.Address.Error != "" {
		problems = append(problems, api.Problem{
			Kind: "address_unknown", Message: "no link can be made: " + f.Address.Error,
			Fix: "set public_host under [mtproto] to the address that customers reach, and run mmgate reload",
		})
	}
	if f.ClockAhead != 0 {
		problems = append(problems, api.Problem{
			Kind: "clock", AffectsUsers: true, Fix: "set this host's clock, for example with timedatectl set-ntp true",
			Message: "this host's clock is " + api.DescribeSkew(f.ClockAhead) + " the time that clients agree on; expiry and quota periods follow this host's",
		})
	}
	return problems
}

func (f *Facts) storageProblems() (problems []api.Problem) {
	if f.Store != nil {
		problems = append(problems, api.Problem{
			Kind: "store", Message: f.Store.Error(),
			Fix: "check the disk that holds state_dir; clients are still served, but changes may be refused",
		})
	}
	for _, err := range f.Files {
		problems = append(problems, api.Problem{Kind: "user_file", Message: err.Error(), Fix: "correct the file; until then its last good users are served"})
	}
	if len(f.Clashes) > 0 {
		first := f.Clashes[0]
		problems = append(problems, api.Problem{
			Kind: "clash", Message: fmt.Sprintf("user %q: %s", first.Name, first.Detail),
			Fix: fmt.Sprintf("give each user a name and a secret of their own (clashes in all: %d)", len(f.Clashes)),
		})
	}
	if f.Fleet != nil && f.Fleet.Error != "" {
		problems = append(problems, api.Problem{
			Kind: "fleet", Message: "this edge is out of touch with the fleet: " + f.Fleet.Error,
			Fix: "bring Redis back, or correct fleet.redis; until then this edge serves from its own store and refuses changes",
		})
	}
	return problems
}
