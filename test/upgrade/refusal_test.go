package upgrade

import (
	"slices"
	"testing"

	"mmgate/test/internal/lab"
)

func TestASuccessorThatFailsLeavesEveryConnection(t *testing.T) {
	r := start(t, "")
	old, all, traffic := r.Pid(), r.connectAll(paths...), r.newLoad()
	traffic.keepArriving(paths...)
	traffic.keepFlow()
	wantRefusal := func(cause string) {
		t.Helper()
		_, err := r.tryUpgrade()
		if err == nil {
			t.Fatalf("the upgrade succeeded, want %q", cause)
		}
		lab.WantText(t, err.Error(), "status 409", cause)
		traffic.settle()
		r.echoAll(all)
		if pids := r.Pids(); !slices.Equal(pids, []int{old}) {
			t.Fatalf("after %q the processes are %v, not %d", cause, pids, old)
		}
	}

	r.install("/nonexistent")
	wantRefusal("no such file")
	r.installScript(`[ "$1" = check ] || kill -9 $$`)
	wantRefusal("ended before it served (signal: killed)")

	r.install(r.real)
	r.Configure("nonsense = 1\n" + config(""))
	wantRefusal("mmgate.toml:3")
	r.Edge.Listen(":7001")
	r.Configure(edited(t, config(""), ":2222", ":7001"))
	wantRefusal("address already in use")
	state := r.StateDir
	r.Configure(config(`state_dir = "elsewhere"`))
	r.StateDir = state
	wantRefusal("state_dir cannot change")

	r.Configure(config(""))
	r.Cmd("upgrade")
	r.waitGone(old)
	traffic.settle()
	traffic.stop()
	r.hangUpAll(all)
	r.wantBilled()
	r.wantLogged(0)
}
