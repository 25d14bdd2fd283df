package tagged

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const urls = `middle_config = "http://` + lab.Client4 + `/list.conf"
middle_secret = "http://` + lab.Client4 + `/secret"
`

// publish serves the rig's files at the addresses of urls, with a clock that is ahead by skew.
func (w *rig) publish(skew time.Duration) *http.Server {
	web := &http.Server{Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		http.FileServer(http.Dir(w.Dir)).ServeHTTP(out, r)
	})}
	ln := w.Client.Listen(lab.Client4 + ":80")
	go func() { _ = web.Serve(ln) }()
	w.T.Cleanup(func() { web.Close() })
	return web
}

func TestTheLastGoodCopyServesAfterARestart(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).start(tagged + urls)
	var web *http.Server
	w.wantRecovery("no_list", func() { web = w.publish(0) })
	if kept, err := os.ReadFile(filepath.Join(w.StateDir, "middle-list.conf")); string(kept) != w.middle.List(2, 1) {
		t.Errorf("the copy is %q, %v", kept, err)
	}
	w.Kill()
	web.Close()
	w.Start()
	w.waitOn()
	w.WaitLog("using the last good copy of the server list")
	w.viaMiddle(mt.Options{})
}

func TestTheListsDateShowsAWrongClock(t *testing.T) {
	w := newRig(t, fakemiddle.Options{Skew: time.Hour})
	w.publish(time.Hour)
	w.start(tagged+urls).wantRecovery("clock", func() { w.middle.Set(fakemiddle.Options{}) })
}

func TestWhenTheServersMoveTheListIsFetchedAgain(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.publish(0)
	w.start(tagged + urls).waitOn()
	old := w.middle
	w.middle = fakemiddle.New(t, w.Client.Listen(lab.Client4+":8889"), fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2))
	old.Close()
	lab.Eventually(t, "links to the new server", func() bool { return w.middle.Links() > 0 })
	w.waitOn()
	w.viaMiddle(mt.Options{})
}

func TestAnUnlistedServerKeepsItsClientsAndGetsNoMore(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 2")
	w.WaitMetric(4, "mmgate_middle_links")
	old, c := w.middle, w.viaMiddle(mt.Options{})
	w.middle = fakemiddle.New(t, w.Client.Listen(lab.Client4+":8889"), fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2))
	w.Signal(syscall.SIGHUP)
	lab.EventuallyEqual(t, "the links to the old server", 1, old.Links)
	w.waitOn()
	w.viaMiddle(mt.Options{})
	lab.Check(t, c.Echo(64))
	c.Close()
	lab.EventuallyEqual(t, "the links to the old server", 0, old.Links)
}

func TestABrokenListChangesNothing(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	w.Write("list.conf", "default 2;\nproxy_for 2 198.51")
	w.Signal(syscall.SIGHUP)
	w.WaitLog("list.conf: line 2")
	w.viaMiddle(mt.Options{})
}

func TestTheListNamesNoDirectAddress(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Client.Own("91.105.192.100", "2a0a:f280:203:a:5000::100") // DC 203's built-in addresses
	cdn := fake.NewDC(t, w.Client.Listen(":443"))
	w.Write("list.conf", w.middle.List(203))
	w.Run(testbed.Config{DCs: "# built in", Telegram: files, Users: testbed.Secrets("alice")}.String())
	w.viaMiddle(w.AddUser("bob", `"user_ad_tag": "`+tag+`"`)) // so the list has been read
	w.connect(mt.Options{DC: -203})
	if v := cdn.Visits.Last(t); v.DC != 203 {
		t.Errorf("the DC saw %+v", v)
	}
}
