package blocks

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

var (
	fakeTLS = mt.Options{Mode: mt.TLS}
	secure  = mt.Options{Mode: mt.Secure}
)

func TestEachKindOfBlockIsNamedAndNothingElse(t *testing.T) {
	const (
		helloDropped = iota + 1
		replyDropped
		replyReset
		replyDroppedSecure
		frozen
		frozenTagged
		frozenWeb

		healthy
		lossy
		vanished
		slowReaders
		deadDC
		asleep // and scanned
	)
	const many, few = 20, 6
	r := newRig(t)
	chatting, downloading := r.app("shared", fakeTLS, chat), r.app("shared", fakeTLS, download)

	// Only these have a past: a missing hello says nothing of who sent it.
	r.once(helloDropped, many, chatting)
	r.once(asleep, many, chatting)
	r.once(frozenWeb, few, r.webApp)

	// These phones lose their signal in the middle of two downloads each.
	var phones []*mt.Conn
	for i := range 2 * many {
		phones = append(phones, r.phone(address(vanished, i/2)))
	}
	filter(t, r.Client, "weather", "ip daddr "+prefix(vanished)+" drop", "ip daddr "+prefix(lossy)+" numgen random mod 100 < 5 drop")
	filter(t, r.Edge, "weather", "ip saddr "+prefix(lossy)+" numgen random mod 100 < 5 drop")
	for _, phone := range phones {
		lab.Check(t, phone.AskDownload(20<<10))
	}

	liftUp := filter(t, r.Edge, "censor", "ip saddr "+prefix(helloDropped)+" meta length > 200 drop")
	liftDown := filter(t, r.Client, "censor",
		fmt.Sprintf("ip daddr { %s, %s } meta length > 100 drop", prefix(replyDropped), prefix(replyDroppedSecure)),
		"ip daddr "+prefix(replyReset)+" meta length > 100 meta l4proto tcp reject with tcp reset",
		fmt.Sprintf("ip daddr { %s, %s, %s } ct reply bytes > 20000 drop", prefix(frozen), prefix(frozenTagged), prefix(frozenWeb)))

	r.populate(helloDropped, many, chatting)
	r.populate(replyDropped, many, chatting)
	r.populate(replyReset, few, chatting)
	r.populate(replyDroppedSecure, few, r.app("shared", secure, chat))
	r.populate(frozen, many, downloading)
	r.populate(frozenTagged, few, r.app("tagged", fakeTLS, download))
	r.populate(frozenWeb, few, r.webApp)
	r.populate(healthy, few, r.app("other", fakeTLS, chat))
	r.populate(lossy, many, r.app("shared", fakeTLS, func(c *mt.Conn) error { return c.Download(40 << 10) }))
	r.populate(deadDC, few, r.app("shared", mt.Options{Mode: mt.TLS, DC: silentDC}, chat))
	r.populate(slowReaders, few, r.app("shared", fakeTLS, func(c *mt.Conn) error {
		_ = c.Conn.(*net.TCPConn).SetReadBuffer(4096) // a larger one only closes the window later
		return c.AskDownload(media)
	}))
	for host := many - 1; host < 2*many; host++ { // the first is also a customer's address
		r.repeat(address(asleep, host), func(ctx context.Context, from string) error {
			conn, err := r.dial(ctx, from)
			if err == nil && host%2 == 0 {
				_, err = conn.Write([]byte("\x16\x03\x01\x02\x00\x01"))
			}
			return err
		})
	}

	want := []string{
		prefix(helloDropped) + " tls hello", prefix(replyDropped) + " tls reply", prefix(replyReset) + " tls reply",
		prefix(replyDroppedSecure) + " secure reply", prefix(frozen) + " tls freeze", prefix(frozenTagged) + " tls freeze", prefix(frozenWeb) + " web freeze",
	}
	r.waitAlarms(want, want)
	if len(r.middle.Visits()) == 0 {
		t.Error("no client went through the middle proxy")
	}

	listed := r.Try("blocks")
	t.Log("\n" + listed.Stdout)
	lab.WantText(t, listed.Stdout, prefix(helloDropped), "their hello never arrives", "hello_mss", "split_reply")
	if listed.Code != 1 {
		t.Errorf("mmgate blocks exits with %d, want 1", listed.Code)
	}
	lab.WantText(t, r.Try("status").Stdout, "active customers in 10.", "there are 4 more blocks")
	lab.WantText(t, r.Cmd("user", "why", "tagged"), prefix(frozenTagged), "freeze")
	if why := r.Cmd("user", "why", "other"); strings.Contains(why, "stall") {
		t.Errorf("a user of a healthy network is told of a block:\n%s", why)
	}
	r.WaitMetric(float64(len(want)), "mmgate_blocks")
	r.WaitMetric(many, "mmgate_block_customers", `network="`+prefix(replyDropped)+`"`, `stage="reply"`)
	r.WaitLog("a client network seems blocked")

	t.Log("the censor stops at", time.Now().Format(time.TimeOnly))
	liftUp()
	liftDown()
	r.waitAlarms(nil, want)
	ended := r.Cmd("blocks")
	t.Log("\n" + ended)
	lab.WantText(t, ended, "ended", "No block is seen")
	r.WaitLog("a block has ended")
}

func TestAnOutageOfTheUplinkNamesNoNetwork(t *testing.T) {
	r := newRig(t)
	const networks, customers = 3, 8
	var conns []*mt.Conn
	for i := range networks * customers {
		conns = append(conns, r.phone(address(1+i%networks, i/networks)))
	}
	// Only what the edge sends is lost, so that it has answers to stall.
	restore := filter(t, r.Client, "outage", "ip daddr 10.0.0.0/8 drop")
	for _, c := range conns {
		lab.Check(t, c.AskDownload(1000))
	}
	for network := range networks {
		r.populate(1+network, customers, r.app("shared", fakeTLS, chat))
	}
	lab.Eventually(t, "stalls among those that are followed", func() bool { return r.Metric("mmgate_stalls_total") > 0 })

	// Then the uplink comes back, but carries only small packets.
	filter(t, r.Client, "mtu", "ip daddr 10.0.0.0/8 meta length > 100 drop")
	r.waitAlarms(nil, nil)
	restore()
	want := []string{"all tls reply"}
	r.waitAlarms(want, want)
	lab.WantText(t, r.Cmd("user", "why", "other"), "all networks", "uplink")

	before := r.blocks()[0]
	r.Cmd("upgrade")
	if after := r.blocks(); len(after) != 1 || !after[0].Alarm || !after[0].Since.Equal(before.Since) {
		t.Errorf("an upgrade turned %+v into %+v", before, after)
	}
}

func TestABadDatabaseIsRefusedButStopsNoStart(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	config := testbed.Config{Users: testbed.Secrets("alice")}
	b.Run(config.String())
	b.Write("asn.mmdb", "network,autonomous_system_number\n")
	config.Tables = "[blocks]\nasn_database = \"asn.mmdb\"\n"
	b.Configure(config.String())
	for _, command := range []string{"check", "reload"} {
		result := b.Try(command)
		lab.WantText(t, result.Output(), "blocks.asn_database", "asn.mmdb is not a whole MaxMind database")
		if result.Code == 0 {
			t.Errorf("%s accepted the file", command)
		}
	}
	b.Stop()
	b.Start()
	b.WaitLog("client networks are grouped by prefix")
	b.Connect(testbed.Direct, "alice")
}
