package doctor

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
)

var tagged = fmt.Sprintf("ad_tag = %q\n", adTag)

// newDirectWorld sends its clients to a DC whose clock is ahead. It takes further lines of [telegram].
func newDirectWorld(t *testing.T, lines string, ahead time.Duration) (*world, *fakemiddle.Server) {
	w := newWorld(t, mtproto("telegram", "")+telegram(dcAddr)+lines)
	w.serve(w.Client.Listen(dcAddr), &proxy{ahead: ahead})
	return w, w.serveMiddle(fakemiddle.Options{})
}

func TestDCs(t *testing.T) {
	w, _ := newDirectWorld(t, "", 0)
	fake.NewSite(t, w.Client.Listen(siteAddr))
	w.configure(mtproto("telegram", "") + telegram(siteAddr))
	w.doctor().wantOnly("fail dc", "DC 5", "not Telegram's", "[telegram.dc]")
	w.configure(mtproto("telegram", "") + telegram(nobody))
	w.bothWays(func() {
		w.doctor().wantOnly("fail dc", "DC 5", "refused", "telegram.socks5").want("ok dc", "DC 4", dcAddr)
	})

	w.nft("table ip wall { chain out { type filter hook output priority 0; policy drop; tcp dport 4430 reject with tcp reset; accept; }; }")
	w.follow(w.doctor().want("fail dc", "DC 1", "chain out of table ip wall").want("warn dc", "DC 203"), "dc")
	w.doctor().want("ok dc", "DC 1")
}

func TestSOCKS5(t *testing.T) {
	socks := func(user string) string {
		return fmt.Sprintf("socks5 = \"socks5://%s:%s@%s\"\n", user, password, socksAddr)
	}
	w, _ := newDirectWorld(t, socks("you"), 0)
	w.serveSOCKS()
	w.nft("table ip wall { chain out { type filter hook output priority 0; tcp dport 4430 drop; }; }")
	w.doctor().wantOnly("fail dc", "authentication failed", "the password in telegram.socks5")
	w.configure(mtproto("telegram", "") + telegram(dcAddr) + socks("me"))
	w.doctor().wantOnly("ok dc", "socks5 "+socksAddr)
}

func TestMiddleProxies(t *testing.T) {
	w, middle := newDirectWorld(t, tagged, 0)
	middle.Set(fakemiddle.Options{Lenient: true, Secret: strings.Repeat("x", 128)})
	w.doctor().wantOnly("fail middle", "DC 1, 2", "telegram.middle_secret")
	middle.Set(fakemiddle.Options{Lenient: true, Skew: time.Hour})
	w.doctor().wantOnly("fail middle", "clock differs", "timedatectl")
	middle.Close()
	w.doctor().wantOnly("fail middle", "refused", "let this host connect")
	w.Write("list.conf", "<html>")
	w.doctor().wantOnly("fail middle", "list.conf", "telegram.middle_config")
}

func TestAUsersOwnTagNeedsTheMiddleProxies(t *testing.T) {
	w, middle := newDirectWorld(t, "", 0)
	middle.Close()
	w.doctor().wantOnly("ok dc")
	w.Cmd("user", "add", "bob", "--ad-tag", adTag)
	w.bothWays(func() { w.doctor().wantOnly("fail middle", "refused") })
}

func TestNAT(t *testing.T) {
	w, _ := newDirectWorld(t, tagged, 0)
	w.Client.DefaultRoute(lab.End{IP4: lab.Edge4})
	w.nft("table ip nat { chain out { type nat hook postrouting priority 100; tcp dport 8888 snat to 203.0.113.9; }; }")
	w.doctor().wantOnly("fail middle", "does not see us as "+lab.Edge4, "telegram.public_ip")
	w.configure(mtproto("telegram", "") + telegram(dcAddr) + tagged + `public_ip = "203.0.113.9"`)
	w.doctor().wantOnly("ok middle", "see this host as 203.0.113.9")
}

func TestLinksThatNameAPrivateAddress(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.Edge.Own("10.0.0.5")
	w.configure(strings.Replace(mtproto("workers", ""), ":443", "10.0.0.5:443", 1) + workers(""))
	w.doctor().wantOnly("warn nat", "10.0.0.5", "mtproto.public_host")
}

func TestAClockThatRefusesClients(t *testing.T) {
	w, _ := newDirectWorld(t, "", time.Hour)
	w.bothWays(func() { w.doctor().wantOnly("fail clock", "behind that of DC", "FakeTLS clients", "timedatectl") })
}

func TestAClockThatOnlyTheTagMinds(t *testing.T) {
	w, _ := newDirectWorld(t, "", -5*time.Minute)
	w.doctor().wantOnly("warn clock", "ahead of that of DC", "timedatectl")
	w.configure(mtproto("telegram", "") + telegram(dcAddr) + tagged)
	w.doctor().wantOnly("fail clock", "middle proxies allow 30s")
}

func TestTheMaskSiteTellsTheTime(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	w.serveSite(-time.Hour, tls.VersionTLS13)
	w.configure(mtproto("workers", siteAddr) + workers(""))
	w.doctor().wantOnly("fail clock", "ahead of that of the mask site")
}

func TestMaskSites(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	try := func(mask, lines string) report {
		w.configure(mtproto("workers", mask) + lines + workers(""))
		return w.doctor()
	}
	try("", "").wantOnly("warn mask", "no mask site", "set mtproto.mask")
	try(nobody, "").wantOnly("fail mask", "refused", "mtproto.mask")
	w.serveSite(0, tls.VersionTLS12)
	try(siteAddr, "").wantOnly("fail mask", "does not speak TLS 1.3", "choose a site")
	try(lab.Edge4+":443", "").wantOnly("fail mask", "leads back to this gateway", "the web server's own address")
	fake.NewSite(t, w.Edge.Listen("127.0.0.1:8443"))
	try("127.0.0.1:8443", "mask_source = \"transparent\"\n").wantOnly("ok mask", "from a client's address")
}
