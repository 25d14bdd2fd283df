package netsetup

import (
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// everyRecipe has each kind of entry, in both families.
var everyRecipe = planFor(append(sampleBackends, udpAt("[::1]:53"), Backend{Prefix: netip.MustParsePrefix("127.0.0.0/24"), Port: 20, LastPort: 22})...).
	WithClamps(
		MSSClamp{Port: 443, MSS: 256}, MSSClamp{Addr: netip.IPv4Unspecified(), Port: 8000, LastPort: 8010, MSS: 256},
		MSSClamp{Addr: netip.MustParseAddr("192.0.2.1"), Port: 444, MSS: 92}, MSSClamp{Addr: netip.MustParseAddr("2001:db8::1"), Port: 444, MSS: 92})

func sh(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// listing is the namespace's routing, as ip and nft see it, in sorted lines.
func listing(t *testing.T) string {
	t.Helper()
	lines := strings.Split(sh(t, "ip rule; ip -6 rule; ip route list table all; nft list ruleset"), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// inNamespace also checks that the test leaves the routing as it found it.
// Tests share the namespace, so none is parallel.
func inNamespace(t *testing.T) {
	t.Helper()
	if os.Getenv("MMGATE_NETNS") == "" {
		t.Skip("needs a namespace of its own: run make test, or go test -exec $PWD/test/netns.sh")
	}
	if _, err := exec.LookPath("nft"); err != nil {
		t.Skip("nft is missing: apt-get install nftables")
	}
	before := listing(t)
	t.Cleanup(func() {
		if after := listing(t); after != before {
			t.Errorf("the routing was\n%s\nand is now\n%s", before, after)
		}
	})
}

func newKeeper(t *testing.T) *Keeper {
	k := NewKeeper(slog.New(slog.NewTextHandler(t.Output(), nil)))
	t.Cleanup(k.Close)
	return k
}

func missing(p Plan) (entries []string) {
	for _, s := range must(p.Status()) {
		if s.Needed && !s.Installed {
			entries = append(entries, s.Entry)
		}
	}
	return entries
}

func wantExactly(t *testing.T, p Plan) {
	t.Helper()
	if got, want := names(must(Installed()).entries), names(p.entries); !slices.Equal(got, want) {
		t.Fatalf("installed:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestCommandsDoWhatUpDoes(t *testing.T) {
	inNamespace(t)
	if changes := must(everyRecipe.Up()); !slices.Equal(changes.Added, names(everyRecipe.entries)) {
		t.Errorf("Up reports %+v", changes)
	}
	byUp := listing(t)
	must(everyRecipe.Down())
	wantExactly(t, Plan{})

	sh(t, strings.Join(everyRecipe.Commands(), "\n"))
	if byHand := listing(t); byHand != byUp {
		t.Errorf("Up gives\n%s\nand the commands give\n%s", byUp, byHand)
	}
	if changes := must(everyRecipe.Up()); len(changes.Added)+len(changes.Removed) > 0 {
		t.Errorf("after the commands, Up still changes %+v", changes)
	}
	must(must(Installed()).Down())
}

func TestEntriesGoWithTheirLastHolder(t *testing.T) {
	inNamespace(t)
	a, b := tcpAt("127.0.0.1:9000"), tcpAt("10.0.0.2:80")
	one, other := newKeeper(t), newKeeper(t)
	releaseBoth := must(one.Hold(planFor(a, b)))
	releaseA := must(one.Hold(planFor(a)))
	must(other.Hold(planFor(b)))

	releaseBoth()
	releaseBoth()
	wantExactly(t, planFor(a, b))
	releaseA()
	wantExactly(t, planFor(b))
	other.Close()
	wantExactly(t, Plan{})
	if _, err := other.Hold(planFor(a)); err == nil {
		t.Error("a closed keeper holds a plan")
	}
}

func TestUpOutlastsAKeeperAndDownSparesIt(t *testing.T) {
	inNamespace(t)
	k := newKeeper(t)
	release := must(k.Hold(everyRecipe))
	must(everyRecipe.Up())
	release()
	wantExactly(t, everyRecipe)

	release = must(k.Hold(everyRecipe))
	if changes := must(everyRecipe.Down()); len(changes.Removed) > 0 {
		t.Errorf("Down removed %v from under a keeper", changes.Removed)
	}
	for _, s := range must(everyRecipe.Status()) {
		if !s.Installed || !s.InUse || s.Kept {
			t.Errorf("after Down: %+v", s)
		}
	}
	release()
	if k.Repairs() != 0 {
		t.Errorf("%d repairs were needed", k.Repairs())
	}
}

func TestDownSparesAnotherConfig(t *testing.T) {
	inNamespace(t)
	pretendUserNamespace(t, true) // where plans share the most
	backends := []Backend{udpAt("127.0.0.1:53"), udpAt("127.0.0.1:54"), tcpAt("10.0.0.2:80"), tcpAt("[2001:db8::2]:80")}
	for i, a := range backends {
		for _, b := range slices.Delete(slices.Clone(backends), i, i+1) {
			one, other := planFor(a), planFor(b)
			must(one.Up())
			must(other.Up())
			must(one.Down())
			wantExactly(t, other)
			must(other.Down())
		}
	}
}

func TestKeeperPutsBackWhatIsDeleted(t *testing.T) {
	inNamespace(t)
	for _, damage := range []string{
		"ip rule del pref 100",
		"ip -6 rule del pref 112",
		"ip route flush table 28013",
		"ip link set lo down; ip link set lo up",
		"nft flush ruleset",
		"nft flush chain inet mmgate_marks_113 pre",
		"nft add table inet mmgate_marks_113 '{ flags dormant; }'",
	} {
		t.Run(damage, func(t *testing.T) {
			k := newKeeper(t)
			must(k.Hold(everyRecipe))
			sh(t, damage)
			for start := time.Now(); k.Repairs() == 0 || len(missing(everyRecipe)) > 0; time.Sleep(20 * time.Millisecond) {
				if time.Since(start) > time.Minute {
					t.Fatalf("after %d repairs, these are missing: %v", k.Repairs(), missing(everyRecipe))
				}
			}
		})
	}
}

func TestLookalikesAreLeftAlone(t *testing.T) {
	inNamespace(t)
	// The rule that we would add but for our tag, and another program's use of that tag.
	const theirs = `ip rule $1 pref 100 from 127.0.0.1 ipproto tcp sport 9000 lookup 28013 protocol static
		ip rule $1 pref 100 from 127.0.0.1 lookup 123 protocol 109
		ip route $1 local 192.0.2.0/24 dev lo table 28013
		nft $1 table inet mmgate_mine`
	sh(t, "set add\n"+theirs)
	before := listing(t)
	must(newKeeper(t).Hold(everyRecipe))()
	must(must(Installed()).Down())
	if after := listing(t); after != before {
		t.Errorf("the routing was\n%s\nand is now\n%s", before, after)
	}
	sh(t, "set delete\n"+theirs)
}
