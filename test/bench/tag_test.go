package bench

import (
	"encoding/hex"
	"fmt"
	"os"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// mtproto.zig has the middle proxies' addresses and secret built in, so the fake takes those. The
// secret is no one's own: Telegram publishes it at https://core.telegram.org/getProxySecret.
const (
	adTag        = "000102030405060708090a0b0c0d0e0f"
	middleIP     = "149.154.161.144"
	middleAddr   = middleIP + ":8888"
	middleSecret = "" +
		"c4f9faca9678e6bb48ad6c7e2ce5c0d24430645d554addeb55419e034da62721" +
		"d046eaab6e52ab14a95a443ecfb3463e79a05a66612adf9caeda8be9a80da698" +
		"6fb0a6ff387af84d88ef3a6413713e5c3377f6e1a3d47d99f5e0c56eece8f05c" +
		"54c490b079e31bef82ff0ee8f2b0a32756d249c5f21269816cb7061b265db212"
)

func tagSuite() suite {
	return suite{
		name: "tag", title: "FakeTLS with the ad tag, through a middle proxy",
		contenders: []contender{
			{name: "MTProxy", role: peer, path: "MTPROXY", start: tagged(mtproxyTagged)},
			{name: zig, role: peer, path: "MTPROTO_ZIG", start: tagged(zigTagged)},
			{name: "mmgate", start: tagged(mmgateTagged)},
		},
		workloads: append(pacedWorkloads(),
			partsFlatOut.workload("bulk", "Parts, flat out", bestPeer().atMost(0.7)),
			uploadWorkload(bestPeer().atMost(0.7)),
		),
	}
}

// A taggedProxy is a telegramProxy that gets the files of the middle proxies' list and secret.
type taggedProxy func(p *proxy, edge *lab.Host, list, secret string)

func tagged(start taggedProxy) func(*stage) *proxy {
	return telegram(1, func(p *proxy, edge *lab.Host) {
		p.shortHello = true // MTProxy takes no longer ones, and no handshake is measured here
		secret, err := hex.DecodeString(middleSecret)
		lab.Check(p, err)
		// A proxy mixes its own address into a link's keys, and wants a public one.
		edge.Sh(fmt.Sprintf("ip address add %s dev lo; ip route add local %s dev lo src %[1]s table local", lab.Edge4, middleIP))
		middle := fakemiddle.New(p, pacedListener{edge.Listen(middleAddr)}, fakemiddle.Options{Secret: string(secret), Answer: answerPacket})
		dir := lab.Dir(p)
		start(p, edge, lab.WriteFile(p, dir, "list.conf", middle.List(2)), lab.WriteFile(p, dir, "secret", string(secret)))
		p.process.Await("a client at the middle proxy", func() bool {
			return p.visit(p.newcomer(mt.TLS)) == nil && len(middle.Visits()) > 0
		})
		if tag := middle.Visits()[0].Tag; tag != adTag {
			p.Fatalf("the middle proxy got the tag %s, want %s", tag, adTag)
		}
	})
}

func mmgateTagged(p *proxy, edge *lab.Host, list, secret string) {
	p.startGateway(edge, fmt.Sprintf("ad_tag = %q\nmiddle_config = %q\nmiddle_secret = %q", adTag, list, secret), `to = "telegram"`)
	p.gateway.WaitMetric(1, "mmgate_ad_tag_on")
}

func zigTagged(p *proxy, edge *lab.Host, _, _ string) {
	// Its default buffer is too small for a part of 1 MiB.
	p.startZig(edge, true, fmt.Sprintf("tag = %q\nmiddle_proxy_nat_ip = %q\nmiddleproxy_buffer_kb = 2048", adTag, lab.Edge4))
}

func mtproxyTagged(p *proxy, edge *lab.Host, list, secret string) {
	p.process = p.serve(edge, "tcp", proxyPort, os.Getenv("MTPROXY"), "--user", "root", "--slaves", "0",
		"--connections", "8192", "--max-special-connections", "4096",
		"--http-ports", fmt.Sprint(proxyPort), "--mtproto-secret", mt.Secret(0), "--domain", mt.Domain,
		"--proxy-tag", adTag, "--aes-pwd", secret, list)
}
