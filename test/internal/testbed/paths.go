package testbed

import (
	"fmt"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// A Path is a listener of EveryPath and a kind of client.
type Path struct {
	Name string
	Port int
	Mode mt.Mode
}

// The paths through the gateway with FakeTLS.
var (
	Direct  = Path{"direct", 443, mt.TLS}
	Spliced = Path{"spliced", 444, mt.TLS}
	Rekeyed = Path{"rekeyed", 445, mt.TLS}
)

// Paths has every listener, with and without FakeTLS.
var Paths = []Path{Direct, Spliced, Rekeyed, {"direct dd", 443, mt.Secure}, {"spliced classic", 444, mt.Classic}, {"rekeyed dd", 445, mt.Secure}}

// EveryPath returns a bed whose gateway has no users and does not run yet. tables is more TOML.
//
//	client ── :443 ── the DC
//	       ── :444 ── four Workers in turn, which know alice and bob and get the client's own bytes
//	       ── :445 ── one worker, rekeyed
func EveryPath(t testing.TB, tables string) *Bed {
	t.Helper()
	b := New(t).WithTelegram()
	for port := 8080; port <= 8083; port++ {
		b.Workers = append(b.Workers, fake.NewWorker(t, b.Edge.Listen(lab.Addr("127.0.0.1", port)), mt.Secret("alice"), mt.Secret("bob")))
	}
	fake.NewWorker(t, b.Edge.Listen("127.0.0.1:8090"), mt.Secret("gate"))
	b.Configure(EveryPathConfig(tables))
	return b
}

// EveryPathConfig returns the config of EveryPath with more tables. Its pools are not probed.
func EveryPathConfig(tables string) string {
	const patient = "connect_timeout = \"1m\"\nhealth = \"off\"\n"
	return Config{
		Top: "loops = 2\ndrain_timeout = \"10m\"",
		Tables: Listener(Spliced.Port, "mtproto", "workers") + Listener(Rekeyed.Port, "mtproto", "rekeyed") +
			Pool("workers", patient+`balance = "round-robin"`, "127.0.0.1:8080", "127.0.0.1:8081", "127.0.0.1:8082", "127.0.0.1:8083") +
			Pool("rekeyed", patient+fmt.Sprintf("rekey = %q", mt.Secret("gate")), "127.0.0.1:8090") + tables,
	}.String()
}
