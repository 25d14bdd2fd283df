package doctor

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// A zone is the edge's resolver. It knows only the names that it is given.
type zone struct{ records sync.Map }

func (w *world) serveDNS() *zone {
	z, conn := new(zone), w.Edge.ListenUDP("127.0.0.1:53")
	go func() { _ = dns.ActivateAndServe(nil, conn, z) }() // until the test closes conn
	return z
}

func (z *zone) point(name string, addrs ...string) { z.records.Store(name+".", addrs) }

func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	reply.RecursionAvailable = true
	stored, _ := z.records.Load(question.Name)
	addrs, known := stored.([]string)
	if !known {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, text := range addrs {
		switch ip := netip.MustParseAddr(text); {
		case ip.Is4() && question.Qtype == dns.TypeA:
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: ip.AsSlice()})
		case ip.Is6() && question.Qtype == dns.TypeAAAA:
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()})
		}
	}
	_ = w.WriteMsg(reply) // the resolver asks again
}

func TestWhereTheDomainResolves(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.doctor().wantOnly("skip disguise", "could not be looked up", "resolver")
	names := w.serveDNS()
	w.doctor().wantOnly("warn disguise", "does not resolve", "add a DNS record")
	names.point(mt.Domain, "203.0.113.7")
	w.doctor().wantOnly("warn disguise", "resolves to 203.0.113.7, not to this edge, "+lab.Edge4, "DNS record with "+lab.Edge4)
	names.point(mt.Domain, "127.0.1.1")
	w.doctor().wantOnly("skip disguise", "loopback")
	names.point(mt.Domain, lab.Edge6)
	w.doctor().wantOnly("ok disguise", "resolves to this edge, "+lab.Edge6)

	names.point(mt.Domain, "203.0.113.7")
	names.point("balancer.example.net", "203.0.113.7")
	w.configure(mtproto("workers", "") + "public_host = \"balancer.example.net\"\n" + workers(""))
	w.doctor().wantOnly("ok disguise", "resolves to this edge, 203.0.113.7")
}

func TestTheDomainOfAnEdgeBehindNAT(t *testing.T) {
	const public, stun = "203.0.113.9", lab.Client4 + ":3478"
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.Edge.Own("10.0.0.5")
	w.Client.DefaultRoute(lab.End{IP4: lab.Edge4})
	w.nft("table ip nat { chain out { type nat hook postrouting priority 100; udp dport 3478 snat to " + public + "; }; }")
	fake.NewSTUN(w.Client.ListenUDP(stun))
	names := w.serveDNS()
	// Links that name the domain prove nothing about it.
	config := strings.Replace(mtproto("workers", ""), ":443", "10.0.0.5:443", 1) + fmt.Sprintf("public_host = %q\n", mt.Domain) + workers("")
	w.configure(fmt.Sprintf("stun = [%q]\n", stun) + config)
	names.point(mt.Domain, public)
	w.doctor().wantOnly("ok disguise", "resolves to this edge, "+public)
	names.point(mt.Domain, "203.0.113.7")
	w.doctor().wantOnly("warn disguise", "not to this edge, "+public)
	w.configure("stun = []\n" + config)
	w.doctor().wantOnly("skip disguise", "public address is unknown", "mtproto.public_host")
}

func TestTheDomainOfAFleet(t *testing.T) {
	const otherIP = "203.0.113.7"
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.Edge.Redis(6379)
	edge := func(name, host string) string {
		return mtproto("workers", "") + fmt.Sprintf("public_host = %q\n", host) + workers("source = \"gateway\"\n") +
			fmt.Sprintf("[fleet]\nredis = \"redis://127.0.0.1:6379\"\nname = %q\n", name)
	}
	w.Another(w.Edge, strings.Replace(edge("second", otherIP), ":443", ":444", 1)).Start()
	w.configure(edge("first", lab.Edge4))
	w.Start()
	lab.Eventually(t, "the other edge to publish its address", func() bool { return strings.Contains(w.Try("fleet", "status", "--json").Stdout, otherIP) })
	names := w.serveDNS()
	names.point(mt.Domain, otherIP)
	w.doctor().want("warn disguise", `the fleet's edge "second"`, "add a DNS record for "+mt.Domain+" with "+lab.Edge4)
	names.point(mt.Domain, otherIP, lab.Edge4)
	w.doctor().want("ok disguise", "resolves to this edge")
}

func TestABorrowedNameIsOnlyAWarning(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.serveSite(0, tls.VersionTLS13)
	w.serveDNS().point("www.google.com", lab.Client4)
	try := func(domain string) report {
		w.configure(strings.Replace(mtproto("workers", siteAddr), mt.Domain, domain, 1) + workers(""))
		return w.doctor()
	}
	try("www.google.com").wantOnly("warn disguise", "many proxies borrow this name", "a domain of your own").want("warn disguise", "not to this edge")
	try("notgoogle.com").wantOnly("ok disguise", "not among the names")
}

func TestTheSitesKeyExchange(t *testing.T) {
	const oldSite = lab.Client4 + ":8444"
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.serveSite(0, tls.VersionTLS13)
	certificate, err := tls.X509KeyPair(fake.Certificate(t, mt.Domain))
	lab.Check(t, err)
	classical := &tls.Config{Certificates: []tls.Certificate{certificate}, CurvePreferences: []tls.CurveID{tls.X25519}}
	fake.Serve(t, tls.NewListener(w.Client.Listen(oldSite), classical), func(conn net.Conn) { _, _ = io.WriteString(conn, fake.SitePage) })
	try := func(mask, group string) report {
		w.configure(mtproto("workers", mask) + fmt.Sprintf("mask_group = %q\n", group) + workers(""))
		return w.doctor()
	}
	try(siteAddr, "auto").wantOnly("ok disguise", "TLS 1.3 and ML-KEM")
	try(siteAddr, "x25519").wantOnly("warn disguise", "users are answered with X25519", "mtproto.mask_group")
	try(oldSite, "mlkem").wantOnly("warn disguise", "does not choose ML-KEM", "X25519MLKEM768")
}
