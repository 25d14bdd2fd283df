package doctor

import (
	"fmt"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/mt"
)

const allModes = "modes = [\"tls\", \"secure\", \"classic\"]\n"

var rekeyed = fmt.Sprintf("rekey = %q\n", rekey)

func workers(lines string) string {
	return fmt.Sprintf("[pool.workers]\nbackends = [%q]\n%s", workerAddr, lines)
}

// newWorkerWorld takes further lines of the pool.
func newWorkerWorld(t *testing.T, lines string, p *proxy) *world {
	w := newWorld(t, mtproto("workers", "")+allModes+workers(lines))
	w.serve(w.Edge.Listen(workerAddr), p)
	return w
}

func TestAWorkerWithoutTheRekeySecret(t *testing.T) {
	w := newWorkerWorld(t, rekeyed, &proxy{secrets: []string{alice}})
	w.bothWays(func() { w.doctor().wantOnly("fail worker", workerAddr, "rekey secret", "first in the worker's USERS") })
}

func TestAWorkerThatLacksUsers(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{bob}})
	w.doctor().wantOnly("fail worker", `user "alice"`, "SIGUSR2")
}

func TestAWorkerThatLacksAUserOfTheStore(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.Cmd("user", "add", "bob")
	w.bothWays(func() { w.doctor().wantOnly("warn worker", `not that of "bob"`, "rekey") })
}

func TestARekeyedWorkerWithAModeOff(t *testing.T) {
	w := newWorkerWorld(t, rekeyed, &proxy{secrets: []string{rekey}, modes: []mt.Mode{mt.Secure, mt.TLS}})
	w.bothWays(func() {
		w.doctor().wantOnly("fail worker", "in mode classic:", `"classic": True in the worker's MODES`).want("ok worker", "has the pool's rekey secret")
	})
}

func TestAWorkerThatCannotReachTelegram(t *testing.T) {
	w := newWorkerWorld(t, rekeyed, &proxy{secrets: []string{rekey}, cutOff: true})
	w.doctor().wantOnly("fail worker", "cannot reach Telegram")
}

func TestOnlyANamedUserPaysForAnExchange(t *testing.T) {
	worker := &proxy{secrets: []string{alice}, modes: []mt.Mode{mt.Classic, mt.Secure}}
	w := newWorkerWorld(t, "", worker)
	w.doctor().wantOnly("skip worker", "modes are unknown", "--user NAME")

	w.configure("[users]\nfiles = [\"config.py\"]\n" + mtproto("workers", "") + allModes + workers(""))
	w.Write("config.py", fmt.Sprintf("PORT = 8080\nUSERS = {'alice': %q}\nMODES = {'classic': True, 'secure': True}\n", alice))
	w.doctor().wantOnly("fail worker", "mode tls, which", "config.py turns off", `"tls": True`)
	if n := worker.answered.Load(); n != 0 {
		t.Errorf("the worker carried %d exchanges for a customer", n)
	}

	w.Write("config.py", fmt.Sprintf("PORT = 8080\nUSERS = {'alice': %q}\n", alice)) // and the worker is not restarted
	w.doctor().wantOnly("ok worker", "config.py turns on")
	w.bothWays(func() { w.doctor("--user", "alice").wantOnly("fail worker", "in mode tls:", `"tls": True`) })
}

func TestPROXYHeadersOnOneSideAlone(t *testing.T) {
	w := newWorkerWorld(t, `source = "proxy-v1"`, &proxy{secrets: []string{alice}})
	w.doctor().wantOnly("fail worker", "wants none", "PROXY_PROTOCOL = True")

	fake.NewHeaderWorker(t, w.Edge.Listen("127.0.0.1:8081"), alice)
	config := mtproto("workers", "") + allModes + "[pool.workers]\nbackends = [\"127.0.0.1:8081\"]\n"
	w.configure(config)
	w.doctor().wantOnly("fail worker", "wants a PROXY header", `source = "proxy-v2"`)
	w.configure(config + `source = "proxy-v2"`)
	w.doctor("--user", "alice").wantOnly("ok worker", "Telegram answers", "classic and secure and tls")
}

func TestAFrozenWorker(t *testing.T) {
	w := newWorld(t, mtproto("workers", "")+workers(rekeyed))
	fake.NewWorker(t, w.Edge.Listen(workerAddr), rekey).Freeze()
	w.doctor(hasty).want("fail worker", "does not answer", "frozen")
}
