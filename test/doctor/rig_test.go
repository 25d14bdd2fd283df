package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	// patient is the timeout where everything answers. hasty is for a test of something that never
	// does, which then looks at that finding alone.
	patient, hasty = "--timeout=60s", "--timeout=3s"

	backend = "127.0.0.1:9000"
)

var (
	alice, bob, rekey = mt.Secret("alice"), mt.Secret("bob"), mt.Secret("rekey")

	noCapabilities = []string{"setpriv", "--bounding-set", "-all", "--inh-caps", "-all"}
)

// A world is a gateway that does not run yet, on an edge whose only neighbour stands for the internet.
type world struct{ *testbed.Bed }

func newWorld(t *testing.T, config string) *world {
	t.Parallel()
	w := &world{testbed.New(t)}
	w.Env = []string{"NO_PROXY=*"}
	w.configure(config)
	return w
}

func (w *world) configure(config string) {
	w.Configure("loops = 1\ndrain_timeout = \"1s\"\n" + config)
	lab.Check(w.T, os.Chmod(filepath.Join(w.Dir, "mmgate.toml"), 0o600))
}

// tcp is a config with one plain listener. Further lines of the pool may follow.
func tcp(backends ...string) string {
	return fmt.Sprintf("[[listen]]\naddr = \":443\"\nprotocol = \"tcp\"\nto = \"web\"\n[pool.web]\nbackends = [\"%s\"]\n", strings.Join(backends, `", "`))
}

// newTCPWorld has one listener and its backend. before holds top-level keys.
func newTCPWorld(t *testing.T, before string) *world {
	w := newWorld(t, before+tcp(backend))
	fake.NewEcho(t, w.Edge.Listen(backend))
	return w
}

func (w *world) nft(script string) {
	w.T.Helper()
	w.Edge.Sh(lab.Need(w.T, "nft") + " -f " + w.Write("rules.nft", script+"\n"))
}

type finding struct {
	Check, Subject, Status, Detail string
	Fix                            string `json:"cure"`
}

func (f finding) String() string {
	return fmt.Sprintf("%s %s %s: %s; %s\n", f.Status, f.Check, f.Subject, f.Detail, f.Fix)
}

type report struct {
	t        testing.TB
	OK       bool
	Findings []finding
}

func (w *world) doctor(args ...string) report {
	w.T.Helper()
	return w.doctorUnder(nil, args...)
}

func (w *world) command(wrap []string, args ...string) *exec.Cmd {
	line := slices.Concat(wrap, []string{w.Binary, "doctor", patient}, args)
	if len(wrap) > 0 {
		line[0] = lab.Need(w.T, line[0])
	}
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir, cmd.Env = w.Dir, append(cmd.Environ(), w.Env...)
	return cmd
}

// doctorUnder also holds every run to the command's promises: the exit status follows the findings,
// whatever is wrong has a fix, and no secret is printed.
func (w *world) doctorUnder(wrap []string, args ...string) report {
	w.T.Helper()
	result := w.Edge.RunCmd(w.command(wrap, append(args, "--json")...))
	r := report{t: w.T}
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || result.Stderr != "" {
		w.T.Fatalf("exit %d, %v:\n%s", result.Code, err, result.Output())
	}
	failed := slices.ContainsFunc(r.Findings, func(f finding) bool { return f.Status == "fail" })
	if r.OK == failed || result.Code != map[bool]int{true: 1}[failed] {
		w.T.Errorf("exit %d and ok = %v after:\n%v", result.Code, r.OK, r.Findings)
	}
	for _, f := range r.Findings {
		if (f.Status == "fail" || f.Status == "warn") && f.Fix == "" {
			w.T.Errorf("no fix: %v", f)
		}
	}
	for _, secret := range []string{alice, bob, rekey, adTag, password} {
		if strings.Contains(result.Stdout, secret) {
			w.T.Errorf("the secret %s is printed:\n%s", secret, result.Stdout)
		}
	}
	return r
}

// want looks for a finding that starts with a status and a check, such as "fail store", and holds all the words.
func (r report) want(start string, words ...string) report {
	r.t.Helper()
	if !slices.ContainsFunc(r.Findings, func(f finding) bool {
		return strings.HasPrefix(f.String(), start+" ") && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(f.String(), word) })
	}) {
		r.t.Errorf("no %q with %q among:\n%v", start, words, r.Findings)
	}
	return r
}

// wantOnly is want, and no other check may fail.
func (r report) wantOnly(start string, words ...string) report {
	r.t.Helper()
	for _, f := range r.Findings {
		if f.Status == "fail" && start != "fail "+f.Check {
			r.t.Errorf("besides %q: %v", start, f)
		}
	}
	return r.want(start, words...)
}

// bothWays runs test with no gateway, and then beside one.
func (w *world) bothWays(test func()) {
	w.T.Helper()
	test()
	w.Start()
	test()
}
