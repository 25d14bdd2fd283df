package handshake_test

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/skew"
)

const allModes = mtproto.Classic | mtproto.Secure | mtproto.TLS

var (
	alice, nobody = mtproto.Secret{1}, mtproto.Secret{2}
	from          = netip.MustParseAddr("192.0.2.1")
	now           = time.Unix(1_800_000_000, 0)
)

func scratch() []byte { return make([]byte, 64<<10) }

func hello(secret mtproto.Secret, at time.Time) []byte {
	return mtproto.NewHello(secret, "example.org", at)
}

func opening(secret mtproto.Secret) []byte {
	var h mtproto.Header
	mtproto.Dial(&h, mtproto.Abridged, 2, &secret)
	return h[:]
}

// inTwoRecords splits a hello of one record, as clients do to evade filters.
func inTwoRecords(hello []byte) (wire []byte) {
	body := hello[mtproto.RecordHeaderLen:]
	for _, part := range [][]byte{body[:100], body[100:]} {
		wire = append(append(wire, hello[0], hello[1], hello[2], byte(len(part)>>8), byte(len(part))), part...)
	}
	return wire
}

// knowsAlice is a Searcher that gives its own value as the verdict on everyone else.
type knowsAlice resolver.Verdict

func (otherwise knowsAlice) Try(h resolver.Handshake) resolver.Result {
	var fits bool
	if h.Kind == resolver.Hello {
		_, fits = mtproto.ClientHello(h.Bytes).Verify(alice)
	} else {
		_, fits = mtproto.Open((*mtproto.Header)(h.Bytes), alice)
	}
	if fits {
		return resolver.Result{Verdict: resolver.Found, Secret: alice}
	}
	return resolver.Result{Verdict: resolver.Verdict(otherwise)}
}

func TestIdentify(t *testing.T) {
	for _, test := range []struct {
		name      string
		input     []byte
		modes     mtproto.Mode
		otherwise resolver.Verdict
		want      handshake.Verdict
	}{
		{"a user's hello", hello(alice, now), allModes, resolver.Stranger, handshake.User},
		{"a hello in two records", inTwoRecords(hello(alice, now)), allModes, resolver.Stranger, handshake.User},
		{"a user's opening with data", append(opening(alice), 1, 2, 3), allModes, resolver.Stranger, handshake.User},
		{"another hello", hello(nobody, now), allModes, resolver.Stranger, handshake.NoUser},
		{"another opening", opening(nobody), allModes, resolver.Stranger, handshake.NoUser},
		{"a hello that needs a scan", hello(nobody, now), allModes, resolver.NeedsScan, handshake.NeedScan},
		{"a hello without FakeTLS", hello(alice, now), mtproto.Secure, resolver.Stranger, handshake.Stranger},
		{"an opening with only FakeTLS", opening(alice), mtproto.TLS, resolver.Stranger, handshake.Stranger},
		{"HTTP", []byte("GET / HTTP/1.1\r\n"), allModes, resolver.NeedsScan, handshake.Stranger},
	} {
		got := handshake.Identify(test.input, scratch(), from, test.modes, knowsAlice(test.otherwise))
		if got.Verdict != test.want || (got.Search.Secret == alice) != (test.want == handshake.User) {
			t.Errorf("%s: verdict %d, want %d; found alice: %v", test.name, got.Verdict, test.want, got.Search.Secret == alice)
		}
	}
}

func TestEveryPrefixOfAHelloNeedsMore(t *testing.T) {
	buffer := scratch()
	for _, wire := range [][]byte{hello(alice, now), inTwoRecords(hello(alice, now))} {
		for cut := range len(wire) {
			user := handshake.Identify(wire[:cut], buffer, from, allModes, knowsAlice(resolver.Stranger))
			name := handshake.ServerName(wire[:cut], false)
			if user.Verdict != handshake.NeedMore || name.Verdict != handshake.NeedMore {
				t.Fatalf("%d of %d bytes: verdicts %d and %d", cut, len(wire), user.Verdict, name.Verdict)
			}
		}
	}
}

func TestServerName(t *testing.T) {
	for _, test := range []struct {
		name    string
		input   []byte
		final   bool
		verdict handshake.Verdict
		want    string
	}{
		{"a hello", hello(nobody, now), false, handshake.Named, "example.org"},
		{"a hello without a name", mtproto.NewHello(nobody, "", now), false, handshake.Named, ""},
		{"half a hello, and no more to come", hello(nobody, now)[:200], true, handshake.Stranger, ""},
		{"SSH", []byte("SSH-2.0-x\r\n"), false, handshake.Stranger, ""},
	} {
		if got := handshake.ServerName(test.input, test.final); got.Verdict != test.verdict || got.Name != test.want {
			t.Errorf("%s: verdict %d, name %q", test.name, got.Verdict, got.Name)
		}
	}
}

func TestTheOpeningInsideFakeTLS(t *testing.T) {
	for secret, want := range map[mtproto.Secret]handshake.Verdict{alice: handshake.User, nobody: handshake.NoUser} {
		inner := opening(secret)
		wire := slices.Concat([]byte{0x17, 3, 3, 0, mtproto.HeaderLen}, inner)
		state := handshake.State{Secret: alice, FakeTLS: true, Answered: true}
		var input []byte
		for i := range wire {
			if got := state.Open(input); got != handshake.NeedMore {
				t.Fatalf("verdict %d after %d bytes", got, i)
			}
			payload, err := state.Unwrap(wire[i : i+1])
			if err != nil {
				t.Fatal(err)
			}
			input = append(input, payload...)
		}
		if got := state.Open(input); got != want || !bytes.Equal(input, inner) || state.Opened != (want == handshake.User) {
			t.Errorf("verdict %d, want %d; opened: %v", got, want, state.Opened)
		}
	}
}

func TestVerify(t *testing.T) {
	for _, test := range []struct {
		name       string
		input      []byte
		modes      mtproto.Mode
		ignoreSkew bool
		want       reason.Reason
	}{
		{"a hello", hello(alice, now), allModes, false, reason.None},
		{"an old hello", hello(alice, now.Add(-time.Hour)), allModes, false, reason.Clock},
		{"a hello from the future", hello(alice, now.Add(time.Hour)), allModes, false, reason.Clock},
		{"an old hello, with ignore_time_skew", hello(alice, now.Add(-time.Hour)), allModes, true, reason.None},
		{"an opening", opening(alice), allModes, false, reason.None},
		{"an opening in another mode", opening(alice), mtproto.Secure, false, reason.Mode},
	} {
		v := handshake.Verifier{
			Modes: test.modes, Window: mtproto.Window{Ahead: time.Minute, Behind: time.Minute}, IgnoreSkew: test.ignoreSkew,
			Replay: replay.New(1 << 12), Clock: new(skew.Tracker), Users: func() int { return 1 },
		}
		for _, want := range []reason.Reason{test.want, reason.Replay} { // even a refused handshake is remembered
			state := handshake.State{Secret: alice, FakeTLS: len(test.input) > mtproto.HeaderLen}
			if got := v.Verify(&state, test.input, scratch(), from, now); got.Refusal != want {
				t.Errorf("%s: %v, want %v", test.name, got.Refusal, want)
			}
		}
	}
}
