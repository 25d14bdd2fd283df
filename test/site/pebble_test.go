package site

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// Pebble dials from its process's network namespace, so the test binary starts itself again on a lab host.
const pebbleVariable = "MMGATE_TEST_PEBBLE"

// pebbleOptions go to that process.
type pebbleOptions struct {
	Dir               string // it writes root.pem here, and reads from "address" where every name points
	CertFile, KeyFile string
	Lifetime          uint64 // of certificates, in seconds
}

func TestMain(m *testing.M) {
	if text := os.Getenv(pebbleVariable); text != "" {
		log.Fatal(runPebble(text))
	}
	os.Exit(m.Run())
}

func runPebble(text string) error {
	var o pebbleOptions
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	resolver, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = dns.ActivateAndServe(resolver, nil, dns.HandlerFunc(o.resolve)) }()
	logger, store := log.Default(), db.NewMemoryStore()
	authority := ca.New(logger, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {ValidityPeriod: o.Lifetime}})
	if err := os.WriteFile(filepath.Join(o.Dir, "root.pem"), authority.GetRootCert(0).PEM(), 0o644); err != nil {
		return err
	}
	validator := va.New(logger, 80, 443, false, resolver.Addr().String(), store)
	front := wfe.New(logger, store, validator, authority, []string{"pebble.test"}, false, false, 0, 0)
	return http.ListenAndServeTLS(":14000", o.CertFile, o.KeyFile, front.Handler())
}

// resolve gives no address while the file is empty.
func (o pebbleOptions) resolve(w dns.ResponseWriter, query *dns.Msg) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	address, _ := os.ReadFile(filepath.Join(o.Dir, "address"))
	if ip := net.ParseIP(string(address)); ip != nil && question.Qtype == dns.TypeA {
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: ip}}
	}
	_ = w.WriteMsg(reply)
}

type pebble struct {
	*lab.Process
	w         *rig
	dir       string
	directory string
}

// newPebble makes the gateway trust an authority at ip, an address of the client's host. It does not run yet.
func (w *rig) newPebble(ip string) *pebble {
	w.Env = append(w.Env, "SSL_CERT_FILE="+w.ca.File, "HTTPS_PROXY=", "https_proxy=")
	p := &pebble{w: w, dir: lab.Dir(w.T), directory: "https://" + ip + ":14000/dir"}
	p.pointAt(w.EdgeIP)
	return p
}

func (p *pebble) start(lifetime time.Duration) *pebble {
	t := p.w.T
	cert := p.w.ca.For(lab.Client4, hubIP)
	options, err := json.Marshal(pebbleOptions{Dir: p.dir, CertFile: cert.CertFile, KeyFile: cert.KeyFile, Lifetime: uint64(lifetime.Seconds())})
	lab.Check(t, err)
	self, err := os.Executable()
	lab.Check(t, err)
	cmd := exec.Command(self)
	cmd.Env = []string{pebbleVariable + "=" + string(options), "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0"}
	p.Process = p.w.Client.SpawnCmd(cmd)
	p.w.Client.WaitPort(14000)
	root, err := os.ReadFile(filepath.Join(p.dir, "root.pem"))
	lab.Check(t, err)
	p.w.roots = x509.NewCertPool()
	p.w.roots.AppendCertsFromPEM(root)
	return p
}

func (p *pebble) pointAt(ip string) { lab.WriteFile(p.w.T, p.dir, "address", ip) }

// table returns the [tls] table that orders from p.
func (p *pebble) table() string {
	return fmt.Sprintf("[tls]\nacme = [%q]\nacme_directory = %q\n", mt.Domain, p.directory)
}

func (p *pebble) orders() int { return strings.Count(p.Log(), "Added order") }
