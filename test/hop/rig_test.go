// Package hop tests an inner edge and its far ends.
//
//	client ── inner edge 203.0.113.1 ── 203.0.113.2 far end, with the DC and the middle proxy
package hop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

const (
	farIP    = "203.0.113.2"
	far443   = farIP + ":443"
	inner443 = lab.Edge4 + ":443"
)

var (
	secret      = mt.Secret("hop")
	otherSecret = mt.Secret("another hop")
)

// A rig is the inner edge. Change the configs, and then call start.
type rig struct {
	*testbed.Bed
	far    *testbed.Bed
	middle *fakemiddle.Server
	ca     *pki.CA
	cert   *pki.Issued

	innerConfig, farConfig testbed.Config
	pool                   string   // the settings of the inner edge's pool
	backends               []string // and its far ends
	farSecrets             []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Bed: testbed.New(t), ca: pki.NewCA(t), backends: []string{far443}, farSecrets: []string{secret}}
	farHost := lab.NewHost(t)
	lab.Link(r.Edge, farHost, "203.0.113.0/24")
	r.far, r.cert = r.Another(farHost, ""), r.ca.For(mt.Domain)
	r.far.DC = fake.NewDC(t, farHost.Listen(testbed.DCAddr))
	r.middle = fakemiddle.New(t, farHost.Listen(farIP+":8888"), fakemiddle.Options{})
	r.far.Write("list.conf", r.middle.List(2, 1))
	r.far.Write("secret", fakemiddle.Secret)
	r.innerConfig = testbed.Config{Top: "loops = 2", To: "hop", MTProto: `modes = ["tls", "secure", "classic", "web"]`}
	r.farConfig = testbed.Config{
		Top: "loops = 2", Listen: `access_log = "access.log"`, MTProto: fmt.Sprintf("public_host = %q", farIP),
		Telegram: "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"\nlinks = 1",
	}
	r.pool = hopSecret(secret)
	return r
}

func hopSecret(s string) string {
	return fmt.Sprintf("hop_secret = %q\nconnect_timeout = \"20s\"\nhealth_timeout = \"20s\"\n", s)
}

// configureWithSite gives a gateway a site of its own in place of the bed's mask.
func (r *rig) configureWithSite(b *testbed.Bed, c testbed.Config) {
	lab.Check(r.T, os.MkdirAll(filepath.Join(b.Dir, "www"), 0o755))
	b.Write("www/index.html", "the operator's site")
	c.Tables += fmt.Sprintf("\n[tls]\ncerts = [%s]\n[site]\nroot = \"www\"\n", r.cert.TOML())
	b.Configure(strings.Replace(c.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1))
}

func (r *rig) configureFar() {
	c := r.farConfig
	if len(r.farSecrets) > 0 {
		c.Tables += fmt.Sprintf("\n[hop]\nsecrets = [\"%s\"]\n", strings.Join(r.farSecrets, `", "`))
	}
	r.configureWithSite(r.far, c)
}

func (r *rig) configureInner() {
	c := r.innerConfig
	c.Tables += testbed.Pool("hop", r.pool, r.backends...)
	r.configureWithSite(r.Bed, c)
}

// start also adds alice to the inner edge.
func (r *rig) start() *rig {
	r.configureFar()
	r.far.Start()
	r.configureInner()
	r.Start()
	r.AddUser("alice", "")
	return r
}

func (r *rig) connect(name string, mode mt.Mode) *mt.Conn {
	r.T.Helper()
	return mt.Connect(r.T, r.Client.Dial(inner443), mt.Options{Secret: mt.Secret(name), Mode: mode})
}

// farLog waits until the far end's access log has so many lines, and returns them.
func (r *rig) farLog(want int) (lines []string) {
	r.T.Helper()
	lab.EventuallyEqual(r.T, "lines in the far end's access log", want, func() int {
		text, _ := os.ReadFile(filepath.Join(r.far.Dir, "access.log")) // it may not exist yet
		lines = strings.FieldsFunc(string(text), func(c rune) bool { return c == '\n' })
		return len(lines)
	})
	return lines
}
