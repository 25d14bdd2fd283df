package network

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// fast is how far the edge's clock is ahead. The tests set the clients' clocks back instead.
const fast = 15 * time.Minute

func helloAt(name string, offset time.Duration) *mt.Opening {
	return mt.NewOpening(mt.Options{Secret: mt.Secret(name), Time: time.Now().Add(offset)})
}

func served(b *testbed.Bed, from string, hello *mt.Opening) bool {
	b.T.Helper()
	conn, err := hello.Open(b.Client.DialFrom(from, lab.Addr(lab.Edge4, 443)))
	if errors.Is(err, mt.ErrNotProxy) {
		return false
	}
	lab.Check(b.T, err)
	return conn.Echo(64) == nil
}

func TestUsersWhoAgreeOnAnotherTimeOpenASecondWindow(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	b.Run(testbed.Config{Users: testbed.Secrets("alice", "bob", "carol", "dave")}.String())
	b.AddUser("expired", fmt.Sprintf(`"expiration_rfc3339": %q`, time.Now().Add(-time.Minute).Format(time.RFC3339)))
	early, admitted, onTime := helloAt("alice", -fast), helloAt("carol", -fast), helloAt("dave", 19*time.Minute)
	for _, step := range []struct {
		what  string
		hello *mt.Opening
		want  bool
	}{
		{"the first user", early, false},
		{"the same user", helloAt("alice", -fast), false},
		{"and again", helloAt("alice", -fast), false},
		{"the second user", helloAt("bob", -fast+20*time.Second), false},
		{"the third user", admitted, true},
		{"the first user's retry", helloAt("alice", -fast), true},
		{"a replay of a refused hello", early, false},
		{"a replay in the second window", admitted, false},
		{"the far edge of the host's window", onTime, true},
		{"a replay in the host's window", onTime, false},
		{"a clock outside both", helloAt("dave", -time.Hour), false},
	} {
		if got := served(b, "", step.hello); got != step.want {
			t.Fatalf("%s: served is %v", step.what, got)
		}
	}
	b.WaitRefused(3, "replay")
	if _, err := helloAt("expired", -fast).Open(b.Client.Dial(lab.Addr(lab.Edge4, 443))); err == nil {
		t.Error("a user who has expired by the host's clock got in")
	}
	b.WaitRefused(1, "expired")

	b.WaitLog("this host's clock looks wrong")
	if skew := b.Metric("mmgate_clock_skew_seconds"); math.Abs(skew-fast.Seconds()) > 60 {
		t.Errorf("the metric says %v", skew)
	}
	report := b.Try("doctor")
	if report.Code != 1 || !strings.Contains(report.Stdout, "ahead, by the time on which its users agree") {
		t.Errorf("doctor exits with %d:\n%s", report.Code, report.Output())
	}
}

func TestWithOneSharedSecretNetworksAgree(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	b.Client.Own("203.0.113.0/24", "192.0.2.0/24")
	b.Run(testbed.Config{Users: testbed.Secrets("alice")}.String())
	for i, from := range []string{"203.0.113.1", "203.0.113.2", "203.0.113.3", "192.0.2.1", lab.Client4} {
		if got := served(b, from, helloAt("alice", time.Hour)); got != (i == 4) {
			t.Fatalf("from %s: served is %v", from, got)
		}
	}
}
