package middle

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram/egress"
)

// inherit gives the Carrier and then the pool a link to DC 2, as an upgrade does.
func (r *rig) inherit(slot int, server netip.AddrPort, retired bool) *Link {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(r.t, err)
	l := &Link{FD: fd, DC: 2, Slot: slot, Server: server}
	r.mark(l, !retired)
	r.Inherit(l, retired)
	return l
}

func (r *rig) isOpen(l *Link) bool { return slices.Contains(r.held(true), l) }

func TestAnInheritedLinkTakesItsSlotAndIsReplacedWhenItDies(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)).start()
	r.waitLinks(2, s)
	l := r.inherit(1, s, false)
	if late := r.inherit(1, s, false); !r.isOpen(l) || r.isOpen(late) || len(r.held(true)) != 2 {
		t.Fatalf("the open links are %v, want %p and one other", r.held(true), l)
	}
	r.end(l, errors.New("gone"), 3)
	r.waitLog("clients=3")
	r.waitLinks(2, s)
}

func TestAnInheritedLinkThatIsNotWantedIsRetired(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)).start()
	dialled := r.waitLinks(2, s)
	for name, l := range map[string]*Link{
		"a slot past links":  r.inherit(2, s, false),
		"an unlisted server": r.inherit(0, refusing(t), false),
		"a retired link":     r.inherit(0, s, true),
	} {
		if r.isOpen(l) {
			t.Errorf("%s takes new clients", name)
		}
		l.Idle()
		r.end(l, nil, 0)
	}
	if !r.isOpen(dialled[0]) || !r.isOpen(dialled[1]) {
		t.Error("a link that was dialled here lost its slot")
	}

	r.opts.Enabled = false
	if l := r.start().inherit(0, s, false); r.isOpen(l) {
		t.Error("a link takes new clients without a tag")
	}
}

func TestAnInheritedLinkWaitsForTheListAndOutlastsADial(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s))
	r.opts.Links = 1
	r.Pool.opts = &r.opts
	r.wanted.Store(true) // as while the first list is being read
	l := r.inherit(0, s, false)
	r.end(r.inherit(0, s, false), nil, 0)
	r.start().waitCause("")

	r.Pool.mu.Lock()
	dp, d := r.dcPools[2], r.sources.dialer(&r.opts)
	r.Pool.mu.Unlock()
	check(t, dp.openBy(t.Context(), d, egress.Way{}, 0))
	if open := r.held(true); len(open) != 1 || open[0] != l {
		t.Errorf("the open links are %v, want %p", open, l)
	}
}
