package network

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// A cloudRig is a gateway on a cloud VM that is not told its address, and a customer on a poor mobile path.
type cloudRig struct {
	*testbed.Bed
	internet *lab.Internet
	customer string // the public address of the customer's NAT
	config   testbed.Config
}

func newCloudRig(t *testing.T) *cloudRig {
	t.Parallel()
	j := &cloudRig{internet: lab.NewInternet(t)}
	var phone *lab.Host
	phone, j.customer = j.internet.Subscriber(lab.MobilePath)
	j.Bed = testbed.On(t, phone, j.internet.CloudVM(), lab.Edge4)
	j.DC = fake.NewDC(t, j.internet.Listen(lab.Server4+":4430"))
	fake.NewSTUN(j.internet.ListenUDP(lab.Server4 + ":3478"))
	j.config = testbed.Config{
		Top: `stun = ["` + lab.Server4 + `:3478"]`, MTProto: "public_host = \"\"\nmask = \"\"", DCs: testbed.EveryDC(j.DC.Addr()),
	}
	return j
}

// addUserAndConnect adds a user, and has the real TDLib and then a client that checks each byte use the link that is printed.
func (j *cloudRig) addUserAndConnect() {
	t := j.T
	t.Helper()
	printed := j.Cmd("user", "add", "alice", "--secret", mt.Secret("alice"))
	link, err := url.Parse(regexp.MustCompile(`tg://proxy\S+`).FindString(printed))
	lab.Check(t, err)
	query := link.Query()
	port, err := strconv.Atoi(query.Get("port"))
	if err != nil || query.Get("server") != lab.Edge4 {
		t.Fatalf("no link to %s in:\n%s", lab.Edge4, printed)
	}
	if result := j.Client.TDLib(query.Get("server"), port, query.Get("secret")); result.Code != 0 {
		t.Fatalf("TDLib: %s", result.Output())
	}
	j.WaitMetric(0, "mmgate_connections")
	before := j.User("alice").Total

	conn := j.Connect(testbed.Direct, "alice")
	lab.Check(t, errors.Join(conn.Download(200_000), conn.Upload(50_000)))
	conn.Close()
	lab.EventuallyEqual(t, "the bill", before+testbed.WireBytes(conn), func() int64 { return j.User("alice").Total })
}

func TestMainJobDirect(t *testing.T) {
	j := newCloudRig(t)
	j.Run(j.config.String())
	j.addUserAndConnect()
	if peer := j.DC.Visits.Last(t).Peer; !strings.HasPrefix(peer, lab.Edge4+":") {
		t.Errorf("the DC saw %s", peer)
	}
}

// A middle proxy's keys depend on the address that it sees, so the tag works only if STUN has found it.
func TestMainJobWithTheTag(t *testing.T) {
	const tag = "000102030405060708090a0b0c0d0e0f"
	j := newCloudRig(t)
	middle := fakemiddle.New(t, j.internet.Listen(lab.Server4+":8888"), fakemiddle.Options{})
	j.config.Telegram = fmt.Sprintf("ad_tag = %q\nmiddle_config = %q\nmiddle_secret = %q",
		tag, j.Write("list.conf", middle.List(2, 1)), j.Write("secret", fakemiddle.Secret))
	j.Run(j.config.String())
	j.WaitMetric(1, "mmgate_ad_tag_on")
	j.addUserAndConnect()
	if len(middle.Visits()) < 2 || j.DC.Visits.Len() > 0 {
		t.Errorf("%d clients came with the tag, and %d without", len(middle.Visits()), j.DC.Visits.Len())
	}
	for _, v := range middle.Visits() {
		if v.Tag != tag || v.Client.Addr().String() != j.customer || v.Proxy.String() != lab.Edge4+":443" {
			t.Errorf("the middle proxy saw %+v", v)
		}
	}
}

func TestMainJobThroughWorkers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ secret, settings string }{
		"as they are": {mt.Secret("alice"), ""},
		"rekeyed":     {mt.Secret("gate"), fmt.Sprintf("rekey = %q", mt.Secret("gate"))},
	} {
		t.Run(name, func(t *testing.T) {
			j := newCloudRig(t)
			worker := fake.NewWorker(t, j.Edge.Listen("127.0.0.1:8080"), c.secret)
			j.config.To, j.config.Tables = "workers", testbed.Pool("workers", "health = \"off\"\n"+c.settings, worker.Addr())
			j.Run(j.config.String())
			j.addUserAndConnect()
			if peer := worker.Visits.Last(t).Peer; !strings.HasPrefix(peer, j.customer+":") {
				t.Errorf("the worker saw %s, want %s", peer, j.customer)
			}
		})
	}
}

func TestAPhoneMovesFromWiFiToMobileData(t *testing.T) {
	j := newCloudRig(t)
	j.Run(j.config.String())
	j.AddUser("alice", `"max_unique_ips": 1`)
	j.Connect(testbed.Direct, "alice")
	j.Client.Vanish()

	j.Client, j.customer = j.internet.Subscriber(lab.MobilePath)
	j.Connect(testbed.Direct, "alice")
	lab.EventuallyEqual(t, "the user's addresses", "["+j.customer+"]", func() string { return fmt.Sprint(j.User("alice").Addrs) })
}
