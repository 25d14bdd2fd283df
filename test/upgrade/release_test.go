package upgrade

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

var untagged = []path{direct, worker, rekeyed, direct.dd(), worker.dd(), rekeyed.dd()}

func TestFromTheLastRelease(t *testing.T) {
	r := newRig(t, "")
	r.installEarlier()
	r.Start()
	old, kept, traffic := r.Pid(), r.connectAll(append(untagged, plain, masked)...), r.newLoad()
	traffic.keepArriving(append(untagged, plain)...)
	traffic.keepFlow()
	traffic.settle()
	opening, replayed := r.openOnce()

	// The pools have only IPv4 backends, so the upgrade needs the step in CHANGELOG.md.
	r.install(r.real)
	lab.WantText(t, r.Try("upgrade").Stderr, "the old process goes on serving", "IPv6 clients are refused")
	r.Configure(regexp.MustCompile(`backends = \["127.0.0.1:(7|8|53)"`).ReplaceAllString(config(""), `$0, "[::1]:$1"`))
	r.Cmd("upgrade")
	traffic.settle()
	r.wantReplayCaught(opening)
	r.echoAll(kept)

	// That release keeps its connections through later upgrades too, and still bills them.
	moved := r.connectAll(untagged...)
	r.Cmd("upgrade")
	traffic.settle()
	traffic.stop()
	r.hangUpAll(slices.Concat(kept, moved))
	replayed.Close()
	r.waitGone(old)
	r.wantBilled()
}

// The last release stands for any binary that cannot read the state.
func TestBackToTheLastRelease(t *testing.T) {
	r := start(t, `drain_timeout = "100ms"`)
	old, users, others := r.Pid(), r.connectAll(append(untagged, tagged, tagged.dd())...), r.connectAll(plain, plain, masked)
	stalled := r.Connect(testbed.Direct, "bob") // cannot be sent a FIN, since it does not read
	lab.Check(t, stalled.AskDownload(4<<20))
	r.installEarlier()
	got, err := r.tryUpgrade()
	lab.Check(t, err)
	if want := (counts{Closed: len(users) + 1, Kept: len(others)}); got != want {
		t.Errorf("the upgrade reports %+v, want %+v", got, want)
	}
	for _, s := range users {
		lab.Check(t, s.expectEOF())
	}
	testbed.WantCut(t, stalled)
	r.hangUpAll(r.connectAll(append(untagged, plain)...))
	r.wantBilled()

	r.hangUpAll(others[1:])
	r.echoAll(others[:1])
	lab.Check(t, syscall.Kill(old, syscall.SIGTERM))
	r.wantReset(others[0])
	r.waitGone(old)
	r.hangUpAll(r.connectAll(plain, direct))
	r.stopUnchecked()
}

func TestConnectionsThatCannotMoveStayForUpgradeTimeout(t *testing.T) {
	r := newRig(t, `upgrade_timeout = "300ms"`)
	r.Start()
	old, s, traffic := r.Pid(), r.connect(plain), r.newLoad()
	traffic.keepFlow()
	traffic.settle()
	r.installEarlier()
	r.Binary = r.real // for the command alone
	lab.WantText(t, r.Cmd("upgrade"), "0 moved, 0 closed", ", 1 left")
	r.wantReset(s)
	r.waitGone(old)
	traffic.settle()
	traffic.stop()
	r.stopUnchecked()
}

// stopUnchecked ends a successor that does not know the stream for connections. It leaves that
// open, which would count as a leak at the test's end.
func (r *rig) stopUnchecked() { r.Kill() }

// A later release may read only a state that this one cannot write. A script says so in that
// release's place, acknowledges the last message, and runs this binary without the stream.
func TestASuccessorThatReadsAnotherState(t *testing.T) {
	r := start(t, "")
	old, users, kept := r.Pid(), r.connectAll(direct, worker.dd(), tagged), r.connect(plain)
	var messages bytes.Buffer
	encoder := gob.NewEncoder(&messages)
	for _, message := range []any{struct{ Versions []int }{[]int{1000}}, struct{ Tagged []byte }{}} {
		messages.Write(make([]byte, 4)) // it has no sockets
		lab.Check(t, encoder.Encode(message))
	}
	r.installScript(fmt.Sprintf(`if [[ $MMGATE_HANDOVER =~ \"connections\":([0-9]+) ]]; then
			cat %s >&${BASH_REMATCH[1]}
			MMGATE_HANDOVER=${MMGATE_HANDOVER/\"connections\"/\"unknown\"}
		fi
		exec %s "$@"`, r.Write("messages", messages.String()), r.real))

	lab.WantText(t, r.Cmd("upgrade"), "0 moved, 3 closed", ", 1 left")
	for _, s := range users {
		lab.Check(t, s.expectEOF())
	}
	r.hangUpAll(append(r.connectAll(direct, plain), kept))
	r.waitGone(old)
	r.wantBilled()
	r.wantLogged(0)
	r.stopUnchecked()
}
