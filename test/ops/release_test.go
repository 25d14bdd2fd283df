package ops

import (
	"errors"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestTheLastReleaseUpgradesToThisOne(t *testing.T) {
	r := newRig(t, "")
	link := r.Binary
	r.UseEarlier()
	earlier := r.Binary
	r.Binary = link
	r.install(earlier)
	r.Start()
	old, traffic := r.Pid(), r.load()
	traffic.settle(t)
	opening := mt.NewOpening(mt.Options{Secret: alice})
	kept, err := opening.Open(r.Client.Dial(direct))
	lab.Check(t, err)
	lab.Check(t, kept.Echo(64))

	r.install(r.real)
	r.Cmd("upgrade")
	traffic.settle(t)
	lab.Check(t, kept.Echo(64))
	if _, err := opening.Open(r.Client.Dial(direct)); !errors.Is(err, mt.ErrNotProxy) {
		t.Errorf("a replay at the successor: %v", err)
	}
	if r.Pid() == old {
		t.Error("the old process still answers the API")
	}
}
