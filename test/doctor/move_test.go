package doctor

import (
	"fmt"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func TestAWorkerThatIsOpenToOtherHosts(t *testing.T) {
	w := newWorld(t, mtproto("workers", "")+workers(rekeyed))
	w.serve(w.Edge.Listen(":8080"), &proxy{secrets: []string{rekey}})
	w.bothWays(func() { w.doctor().wantOnly("fail bypass", ":8080", `LISTEN_ADDR_IPV4 = "127.0.0.1"`) })

	w.nft(input("drop", "tcp dport 8080 accept", ""))
	w.doctor().wantOnly("fail bypass")
	for _, c := range []struct{ ports, want string }{{"8081", "fail"}, {"8079, 8081", "fail"}, {"8080", "ok"}, {"8080, 8081", "ok"}} {
		w.closeWorkers(c.ports)
		w.doctor().wantOnly(c.want + " bypass")
	}
	w.nft("add table inet closed_workers { flags dormant; }")
	w.doctor().wantOnly("fail bypass")
}

// closeWorkers leaves only the rule of mmgate-close-workers.service.
func (w *world) closeWorkers(ports string) {
	w.T.Helper()
	w.nft("flush ruleset\ntable inet closed_workers { chain input { type filter hook input priority 0; iif != lo tcp dport { " + ports + " } tcp flags & (syn|ack) == syn drop; }; }")
}

func TestOnlyAWorkerOnAnOldFilesPortIsABypass(t *testing.T) {
	w := newWorkerWorld(t, rekeyed+"[users]\nfiles = [\"old.py\"]\n", &proxy{secrets: []string{rekey}})
	w.Write("old.py", fmt.Sprintf("PORT = 7070\nUSERS = {'bob': %q}\n", bob))
	site := fake.NewSite(t, w.Edge.Listen(":7070"))
	w.doctor().wantOnly("ok bypass")

	site.Close()
	w.serve(w.Edge.Listen(lab.Edge4+":7070"), &proxy{secrets: []string{bob}})
	w.doctor().wantOnly("fail bypass", lab.Edge4+":7070", "stop this worker")
}

func TestAnIPv6BackendOnAHostWithoutIPv6(t *testing.T) {
	w := newWorld(t, tcp(backend, "[::1]:9000")+"[[listen]]\naddr = \"[::]:444\"\nprotocol = \"tcp\"\nto = \"web\"\n")
	w.Edge.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	fake.NewEcho(t, w.Edge.Listen(backend))
	w.bothWays(func() {
		w.doctor().wantOnly("fail backend", "[::1]:9000", "IPv6 is off").want("ok backend", backend).want("warn ports", "[::]:444", "IPv6 is off")
	})
}

func TestARefusedUserIsAFailure(t *testing.T) {
	w := newWorkerWorld(t, rekeyed+"[users]\nfiles = [\"config.py\"]\n", &proxy{secrets: []string{rekey}})
	w.Write("config.py", fmt.Sprintf("USERS = {'bob': %q}\nUSER_DATA_QUOTA = {'bob': '10GB'}\n", bob))
	w.doctor().wantOnly("fail users", `"bob" is refused`)
}

func TestAUserThatAFileAndTheStoreBothHave(t *testing.T) {
	w := newWorkerWorld(t, rekeyed+"[users]\nfiles = [\"config.py\"]\n", &proxy{secrets: []string{rekey}})
	w.Write("config.py", "USERS = {}\n")
	w.Cmd("user", "add", "bob", "--secret", bob, "--max-conns", "9")
	w.Write("config.py", fmt.Sprintf("USERS = {'bob': %q}\n", bob))
	w.Start()
	w.doctor().wantOnly("warn users", `"bob"`, "mmgate user adopt")
}
