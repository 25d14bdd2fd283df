package model

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestMain(m *testing.M) {
	// A quick run that is the same each time. The command line can ask for others, and for more.
	for name, value := range map[string]string{"seed": "1", "checks": "3", "steps": "40", "shrinktime": "0s", "nofailfile": "true"} {
		_ = flag.Set("rapid."+name, value) // rapid defines them all
	}
	os.Exit(m.Run())
}

func TestTheGatewayAgreesWithTheModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		m := newMachine(sequence{t, rt})
		actions := m.actions()
		// Each kind of step comes at least once, however short the run, and then any in any order.
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(actions))).Draw(rt, "first round") {
			rt.Log(name)
			actions[name](rt)
			m.check(rt)
		}
		actions[""] = m.check
		rt.Repeat(actions)
		m.readBills(rt)
	})
}

// sequence lends a test to the lab for one sequence, so that rapid sees its failures and ends its processes.
type sequence struct {
	testing.TB
	rt *rapid.T
}

func (s sequence) Cleanup(f func())                  { s.rt.Cleanup(f) }
func (s sequence) Failed() bool                      { return s.rt.Failed() }
func (s sequence) Error(args ...any)                 { s.rt.Error(args...) }
func (s sequence) Errorf(format string, args ...any) { s.rt.Errorf(format, args...) }
func (s sequence) Fatal(args ...any)                 { s.rt.Fatal(args...) }
func (s sequence) Fatalf(format string, args ...any) { s.rt.Fatalf(format, args...) }
func (s sequence) Logf(format string, args ...any)   { s.rt.Logf(format, args...) }

const diskSize = 32 << 20

// machine is a gateway and its model.
type machine struct {
	*testbed.Bed
	model   accounts
	clients []*client
	secrets int  // how many have been made up
	full    bool // the disk of the store
}

// client is an open connection.
type client struct {
	*mt.Conn
	name, secret string
	counted      int64 // the bytes that the model has
}

func newMachine(t testing.TB) *machine {
	m := &machine{Bed: testbed.New(t).WithTelegram(), model: newAccounts()}
	m.Configure(testbed.Config{Tables: "[users]\nfiles = [\"config.py\"]"}.String())
	lab.Check(t, os.Mkdir(m.StateDir, 0o700))
	lab.Check(t, unix.Mount("tmpfs", m.StateDir, "tmpfs", 0, fmt.Sprint("mode=700,size=", diskSize)))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(m.StateDir, unix.MNT_DETACH)) })
	m.model["fay"].list(settings{secret: m.newSecret(), quota: noQuota})
	m.writeConfigPy()
	m.Start()
	m.AddUser("ann", "")
	m.model["ann"].create(settings{secret: mt.Secret("ann"), quota: noQuota}, 0)
	return m
}

func (m *machine) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"add": m.add, "change": m.change, "remove": m.remove, "reset quota": m.resetQuota, "import": m.importFile, "edit file": m.editFile,
		"connect": m.connect, "connect all": m.connectAll, "talk": m.talk, "hang up": m.hangUp, "read bills": m.readBills,
		"reload": m.reload, "upgrade": m.upgrade, "restart": m.restart, "kill": m.kill, "fill or free the disk": m.toggleDisk, "cancel": m.cancel,
		"export and import": m.exportAndImport, "back up and restore": m.backUpAndRestore,
	}
}

func (m *machine) newSecret() string {
	m.secrets++
	return mt.Secret(m.secrets)
}

// check waits until the gateway shows the model's users, and has cut the clients that the model no longer admits.
func (m *machine) check(*rapid.T) {
	lab.EventuallyEqual(m.T, "the users", m.model.users(), func() string {
		var text strings.Builder
		for _, u := range m.listUsers() {
			quota := int64(noQuota)
			if u.Quota != nil {
				quota = *u.Quota
			}
			_, secret, _ := strings.Cut(u.Links.Classic[0], "secret=")
			text.WriteString(userLine(u.Name, u.Status, secret, quota, u.Used))
		}
		return text.String()
	})
	m.clients = slices.DeleteFunc(m.clients, func(c *client) bool {
		revoked := !m.model[c.name].admits(c.secret)
		if revoked {
			testbed.WantCut(m.T, c.Conn)
		}
		return revoked
	})
}

func (m *machine) listUsers() []api.User {
	users, ok := testbed.Get[[]api.User](m.Bed, "/v1/users")
	if !ok {
		m.T.Fatalf("the users cannot be listed")
	}
	return users
}

// readHistory returns the bytes of each name. Asking also makes the gateway save them, if it can.
func (m *machine) readHistory() map[string]int64 {
	rows, ok := testbed.Get[[]api.Usage](m.Bed, "/v1/usage?by=user")
	if !ok {
		m.T.Fatalf("the usage cannot be read")
	}
	bills := map[string]int64{}
	for _, row := range rows {
		if row.Total > 0 {
			bills[row.User] += row.Total
		}
	}
	return bills
}

func (m *machine) readBills(*rapid.T) {
	m.freeDisk()
	lab.EventuallyEqual(m.T, "the bills", fmt.Sprint(m.model.bills()), func() string { return fmt.Sprint(m.readHistory()) })
	for _, a := range m.model {
		a.saved = a.billed
	}
}

// dial tries a secret, which must get in exactly if the model says so.
func (m *machine) dial(name, secret string) {
	socket := m.Client.Dial(lab.Addr(m.EdgeIP, testbed.Direct.Port))
	conn, err := mt.Handshake(socket, mt.Options{Secret: secret})
	if err == nil {
		err = conn.Echo(100)
	}
	if want := m.model[name].admits(secret); want != (err == nil) {
		m.T.Fatalf("%s with the secret %.6s: admitted should be %v, but the client got %v", name, secret, want, err)
	}
	if err != nil {
		socket.Close() // or the mask site would keep it, and a stop would wait
		return
	}
	c := &client{Conn: conn, name: name, secret: secret}
	m.clients = append(m.clients, c)
	m.count(c)
}

// count bills what the client itself has seen on its socket.
func (m *machine) count(c *client) {
	total := testbed.WireBytes(c.Conn)
	m.model[c.name].bill(total - c.counted)
	c.counted = total
}

func (m *machine) connect(t *rapid.T) {
	name := rapid.SampledFrom(allNames).Draw(t, "name")
	secret := m.model[name].secret
	if secret == "" {
		secret = m.newSecret()
	}
	m.dial(name, secret)
}

func (m *machine) connectAll(*rapid.T) {
	for _, name := range allNames {
		if secret := m.model[name].secret; secret != "" {
			m.dial(name, secret)
		}
	}
}

func (m *machine) talk(t *rapid.T) {
	size := rapid.IntRange(100, 300_000).Draw(t, "size")
	for _, c := range m.clients {
		lab.Check(m.T, c.Echo(size))
		m.count(c)
	}
}

func (m *machine) hangUp(*rapid.T) {
	for _, c := range m.clients {
		c.Close()
	}
	m.clients = nil
}

func (m *machine) ballast() string { return filepath.Join(m.StateDir, "ballast") }

func (m *machine) toggleDisk(*rapid.T) {
	if m.full {
		m.freeDisk()
		return
	}
	if err := os.WriteFile(m.ballast(), make([]byte, diskSize), 0o600); err == nil {
		m.T.Fatalf("the disk did not fill")
	}
	m.full = true
}

func (m *machine) freeDisk() {
	if m.full {
		lab.Check(m.T, os.Remove(m.ballast()))
		m.full = false
	}
}
