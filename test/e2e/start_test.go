package e2e

import (
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// withoutPrivileges is put before a command to take all its capabilities.
func withoutPrivileges(t *testing.T) []string {
	return []string{lab.Need(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all"}
}

func TestMakeRunPrintsALinkThatWorks(t *testing.T) {
	t.Parallel()
	client, edge := lab.NewHost(t), lab.NewHost(t)
	lab.Link(edge, client, "198.51.100.0/24")
	const dc1 = "149.154.175.50" // there is no config to point elsewhere, so the fake takes its address
	edge.Own(dc1)
	dc := fake.NewDC(t, edge.Listen(dc1+":443"))

	words := append(withoutPrivileges(t), lab.Need(t, "make"), "-C", lab.Root(t), "--assume-old=build", "run",
		"MMGATE="+lab.Binary(t), "RUN="+lab.Dir(t))
	var links []string
	for range 2 { // the second run keeps the first one's link
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Env = append(cmd.Environ(), "MAKEFLAGS=", "PORT=8443")
		run := edge.SpawnCmd(cmd)
		run.WaitReady()
		links = append(links, regexp.MustCompile(`tg://proxy\S+`).FindString(run.Log()))
		link, err := url.Parse(links[0])
		lab.Check(t, err)
		port, err := strconv.Atoi(link.Query().Get("port"))
		lab.Check(t, err)
		if result := client.TDLib(link.Query().Get("server"), port, link.Query().Get("secret")); result.Code != 0 {
			t.Fatalf("%s: %s", link, result.Output())
		}
		run.Stop()
	}
	if links[0] != links[1] || dc.Visits.Len() < 2 {
		t.Errorf("%d visits with the links %q", dc.Visits.Len(), links)
	}
}

func TestInitFrontsFourWorkersWithAllTheirUsers(t *testing.T) {
	const users = 2500
	r := newRig(t)
	secrets, table := make([]string, users), ""
	for i := range secrets {
		secrets[i] = mt.Secret(i)
		table += fmt.Sprintf("    \"user_%d\": %q,\n", i, secrets[i])
	}
	r.Configure("")
	r.Edge.Sh("rm " + r.Dir + "/mmgate.toml")
	all, args := r.workers(4, secrets...), []string{"init", "--stun=", "--listen", ":443", "--mask", siteAddr}
	for i := range all {
		args = append(args, r.Write(fmt.Sprintf("config%d.py", 8080+i),
			fmt.Sprintf("PORT = %d\nLISTEN_ADDR_IPV4 = '127.0.0.1'\nLISTEN_ADDR_IPV6 = None\nTLS_DOMAIN = %q\nUSERS = {\n%s}\n", 8080+i, mt.Domain, table)))
	}
	r.Cmd(args...)
	r.Cmd("check")
	r.Start()

	for i, user := range []int{0, 15, 16, 1234, users - 5, users - 1} {
		o := kinds(secrets[user])[i]
		all.serving(t, r.connect(o))
		r.WaitMetric(1, "mtprotoproxy_user_connects", fmt.Sprintf(`user="user_%d"`, user))
	}
	r.WaitMetric(users, "mmgate_users")
	r.wantMasked(edge4, mt.NewOpening(mt.Options{Secret: alice}).Flight)
}

func TestBadStartsExitWithTheFix(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		config       config
		unprivileged bool
		want         []string
	}{
		"unknown key": {config: config{Top: `rooting = "off"`}, want: []string{"mmgate.toml:3", "routing"}},
		"port taken":  {config: config{Tables: fmt.Sprintf("[[listen]]\naddr = %q\nto = \"telegram\"", siteAddr)}, want: []string{siteAddr, "in use"}},
		"program":     {config: config{Tables: "[users]\nfiles = [\"config.py\"]"}, want: []string{"config.py:2", "python"}},
		"no CAP_NET_ADMIN": {
			config: pool("", "127.0.0.1:8080"), unprivileged: true, want: []string{"CAP_NET_ADMIN", "setcap"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Edge.Sysctl("net.ipv4.ip_unprivileged_port_start", "0")
			gw := r.Another(r.Edge, withUsers(test.config))
			gw.Write("config.py", "USERS = {}\nfor line in open('users.txt'):\n    USERS[line[:4]] = line[5:37]\n")
			if test.unprivileged {
				gw.Wrap = withoutPrivileges(t)
			}
			code, log := gw.Launch().Wait(), gw.Log()
			if code != 1 || slices.ContainsFunc(test.want, func(word string) bool { return !strings.Contains(log, word) }) {
				t.Errorf("exit %d, want 1 and %q:\n%s", code, test.want, log)
			}
		})
	}
}

func TestStopRemovesOnlyItsOwnRouting(t *testing.T) {
	r := newRig(t)
	routing := func() string {
		return r.Edge.Sh("ip rule; ip -6 rule; ip route show table all | grep -v 'table local'; ip -6 route show table all | grep -v 'table local'")
	}
	r.Edge.Sh("ip rule add from 127.0.0.1/8 iif lo table 123; ip route add local 0.0.0.0/0 dev lo table 123")
	before := routing()
	r.start(pool("", "127.0.0.1:8080", "[::1]:8080"))
	if routing() == before {
		t.Fatal("the gateway installed nothing")
	}
	code, after := r.Stop(), routing()
	if code != 0 || after != before {
		t.Errorf("exit %d, and the routing went from\n%sto\n%s", code, before, after)
	}
}
