package e2e

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// A keying is a pool with or without rekey.
type keying struct {
	settings string
	secrets  []string // the workers'
}

func forEachKeying(t *testing.T, test func(*testing.T, *rig, keying)) {
	t.Parallel()
	for name, k := range map[string]keying{"own bytes": {"", []string{bob, alice}}, "rekey": {rekey, []string{gate}}} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t), k) })
	}
}

type workers []*fake.Telegram

func (r *rig) workers(count int, secrets ...string) (all workers) {
	for i := range count {
		all = append(all, fake.NewWorker(r.T, r.Edge.Listen(lab.Addr("127.0.0.1", 8080+i)), secrets...))
	}
	return all
}

func (all workers) addrs() (addrs []string) {
	for _, w := range all {
		addrs = append(addrs, w.Addr())
	}
	return addrs
}

// serving returns the worker whose latest visit is c, by its transparent address.
func (all workers) serving(t *testing.T, c net.Conn) int {
	t.Helper()
	at := slices.IndexFunc(all, func(w *fake.Telegram) bool {
		return w.Visits.Len() > 0 && w.Visits.Last(t).Peer == c.LocalAddr().String()
	})
	if at < 0 {
		t.Fatalf("no worker has seen %v", c.LocalAddr())
	}
	return at
}

func TestSources(t *testing.T) {
	t.Parallel()
	for source, version := range map[string]int{"transparent": 0, "gateway": 0, "proxy-v1": 1, "proxy-v2": 2} {
		t.Run(source, func(t *testing.T) {
			forEachKeying(t, func(t *testing.T, r *rig, k keying) { testSource(t, r, k, source, version) })
		})
	}
}

func testSource(t *testing.T, r *rig, k keying, source string, headerVersion int) {
	newWorker := fake.NewWorker
	if headerVersion > 0 {
		newWorker = fake.NewHeaderWorker
	}
	worker := newWorker(t, r.Edge.Listen(":8080"), k.secrets...)
	r.start(pool(fmt.Sprintf("%ssource = %q", k.settings, source), "127.0.0.1:8080", "[::1]:8080"))
	for _, addr := range []string{edge4, edge6} {
		for _, o := range kinds(alice) {
			o.DC = -4
			c := mt.Connect(t, r.Client.Dial(addr), o)
			lab.Check(t, c.Echo(50_000))
			got, own := worker.Visits.Last(t), c.LocalAddr().String()

			want := fake.Visit{Peer: own, Mode: o.Mode, Framing: o.Framing, DC: o.DC, Secret: k.secrets[len(k.secrets)-1], HeaderVersion: headerVersion}
			if k.settings == rekey && o.Mode == mt.TLS {
				want.Mode = map[bool]mt.Mode{true: mt.Secure, false: mt.Classic}[o.Framing == mt.Padded]
			}
			if netip.MustParseAddrPort(got.Peer).Addr().IsLoopback() {
				got.Peer = "the gateway"
			}
			if source != "transparent" {
				want.Peer = "the gateway"
			}
			if headerVersion > 0 {
				want.Claimed = own
			}
			if headerVersion == 2 {
				want.User = "alice"
			}
			if got != want {
				t.Errorf("the worker saw\n%+v, want\n%+v", got, want)
			}
		}
	}
}

func TestRoundRobin(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		all := r.workers(3, k.secrets...)
		r.start(pool(k.settings+noProbes+`balance = "round-robin"`, all.addrs()...))
		var order []int
		for range 9 {
			c := r.connect(mt.Options{})
			order = append(order, all.serving(t, c))
			c.Close()
		}
		if turn := order[:3]; !slices.Equal(order, slices.Repeat(turn, 3)) || !slices.Equal(slices.Sorted(slices.Values(turn)), []int{0, 1, 2}) {
			t.Errorf("the clients went to %v", order)
		}
	})
}

func TestLeastConn(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		all := r.workers(3, k.secrets...)
		r.start(pool(k.settings+noProbes, all.addrs()...))
		held := make([][]net.Conn, len(all))
		for range 9 {
			c := r.connect(mt.Options{})
			at := all.serving(t, c)
			held[at] = append(held[at], c)
		}
		if len(held[0]) != 3 || len(held[1]) != 3 {
			t.Fatalf("the workers hold %d, %d and %d clients", len(held[0]), len(held[1]), len(held[2]))
		}
		for _, c := range held[1] {
			c.Close()
		}
		r.WaitMetric(6, "mmgate_backend_connections")
		for range 3 {
			if at := all.serving(t, r.connect(mt.Options{})); at != 1 {
				t.Errorf("a client went to worker %d, while worker 1 had fewer", at)
			}
		}
	})
}

// Each of 24 keys stays with one worker, whatever else changes, and no one worker has them all.
func TestHashing(t *testing.T) {
	const keys = 24
	t.Parallel()
	for _, policy := range []string{"hash-ip", "hash-user"} {
		t.Run(policy, func(t *testing.T) {
			forEachKeying(t, func(t *testing.T, r *rig, k keying) {
				r.Client.Own("203.0.113.0/24")
				var users string
				for i := range keys {
					users += fmt.Sprintf("user%d = %q\n", i, mt.Secret(i))
					k.secrets = append(k.secrets[:len(k.secrets):len(k.secrets)], mt.Secret(i))
				}
				all := r.workers(3, k.secrets...)
				c := pool(fmt.Sprintf("%s%sbalance = %q", k.settings, noProbes, policy), all.addrs()...)
				c.Users = users
				r.start(c)

				home := map[int]int{}
				for try := range 3 * keys {
					key, other := try%keys, try/keys
					host, user := key, other
					if policy == "hash-user" {
						host, user = other, key
					}
					conn := r.Client.DialFrom(fmt.Sprint("203.0.113.", 1+host), edge4)
					at := all.serving(t, mt.Connect(t, conn, mt.Options{Secret: mt.Secret(user), Mode: mt.Modes[other]}))
					if was, seen := home[key]; seen && was != at {
						t.Errorf("key %d moved from worker %d to %d", key, was, at)
					}
					home[key] = at
				}
				if used := slices.Compact(slices.Sorted(maps.Values(home))); len(used) < 2 {
					t.Errorf("only worker %v is used", used)
				}
			})
		})
	}
}

func TestFailedDialMovesOnUnnoticed(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		const refusing, silent = "127.0.0.1:7001", "127.0.0.1:7002"
		r.Edge.Sh(lab.Need(t, "nft") + ` 'add table ip hole; add chain ip hole in { type filter hook input priority 0; };
			add rule ip hole in tcp dport 7002 drop'`)
		live := r.workers(1, k.secrets...)
		r.start(pool(k.settings+noProbes+"balance = \"round-robin\"\nconnect_timeout = \"1s\"\nfail_timeout = \"1h\"", refusing, silent, live[0].Addr()))
		for _, o := range kinds(alice) {
			live.serving(t, r.connect(o))
		}
		for _, dead := range []string{refusing, silent} {
			backend := fmt.Sprintf("backend=%q", dead)
			r.WaitMetric(1, "mmgate_backend_failures_total", backend) // and then it was left alone
			r.WaitMetric(0, "mmgate_backend_up", backend)
		}
		r.WaitMetric(1, "mmgate_backend_up")
	})
}

func TestFallbackGoesToAPoolAndThenToTelegram(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		first := r.workers(1, k.secrets...)[0]
		// The spare pool is keyed the other way.
		spare, spareKeying := fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8090"), gate, alice, bob), rekey
		if k.settings == rekey {
			spareKeying = ""
		}
		c := pool(k.settings+`fallback = "spare"`, first.Addr())
		c.Tables += testbed.Pool("spare", spareKeying+`fallback = "telegram"`, spare.Addr())
		r.start(c)
		for _, next := range []*fake.Telegram{first, spare, r.DC} {
			for _, o := range kinds(alice) {
				exercise(t, r.connect(o))
			}
			if got, want := next.Visits.Len(), len(kinds(alice)); got != want {
				t.Fatalf("%s served %d clients, want %d", next.Addr(), got, want)
			}
			next.Close()
		}
		if r.Metric("mmgate_fallbacks_total") == 0 {
			t.Error("no fallback was counted")
		}
	})
}

func TestPoolThatWasAllDownServesAtOnceWhenAWorkerIsBack(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		r.start(pool(k.settings+noProbes+`fail_timeout = "1h"`, "127.0.0.1:8080", "127.0.0.1:8081"))
		c, err := mt.Handshake(r.Client.Dial(edge4), mt.Options{Secret: alice, Mode: mt.Secure})
		lab.Check(t, err)
		testbed.WantEnd(t, c)
		r.WaitRefused(1, "no_backend")

		r.workers(1, k.secrets...).serving(t, r.connect(mt.Options{}))
	})
}

func TestAddressFromALoadBalancerReachesTheWorker(t *testing.T) {
	forEachKeying(t, func(t *testing.T, r *rig, k keying) {
		worker := r.workers(1, k.secrets...)[0]
		c := pool(k.settings, worker.Addr())
		c.Listen = fmt.Sprintf("proxy_protocol = [%q]", lab.Client4)
		r.start(c)
		for i, o := range kinds(alice) {
			conn := r.Client.Dial(edge4)
			fmt.Fprintf(conn, "PROXY TCP4 192.0.2.7 %s %d %d\r\n", lab.Edge4, 4000+i, port)
			mt.Connect(t, conn, o)
			if got, want := worker.Visits.Last(t).Peer, lab.Addr("192.0.2.7", 4000+i); got != want {
				t.Errorf("the worker saw %s, want %s", got, want)
			}
		}
	})
}
