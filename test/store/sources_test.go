package store

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const listsFile = "[users]\nfiles = [\"config.py\"]\n"

func configPy(names ...string) string {
	text := "USERS = {\n"
	for _, name := range names {
		text += fmt.Sprintf("    %q: %q,\n", name, mt.Secret(name))
	}
	return text + "}\n"
}

func withFile(t *testing.T, text string) *testbed.Bed {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	b.Write("config.py", text)
	b.Run(testbed.Config{Tables: listsFile}.String())
	return b
}

func echoUntil(t *testing.T, c *mt.Conn, done *atomic.Bool) {
	for ; !done.Load(); time.Sleep(10 * time.Millisecond) {
		c.SetDeadline(time.Now().Add(lab.Patience))
		if err := c.Echo(3000); err != nil {
			t.Errorf("an open connection failed: %v", err)
			return
		}
	}
}

func wantRefusal(b *testbed.Bed, args []string, parts ...string) {
	b.T.Helper()
	result := b.Try(args...)
	if result.Code == 0 {
		b.T.Fatalf("%v succeeded: %s", args, result.Output())
	}
	lab.WantText(b.T, result.Output(), parts...)
}

func TestUsersAreAdoptedBeforeTheirFileMayGo(t *testing.T) {
	b := withFile(t, configPy("ann", "bob")+`USER_DATA_QUOTA = {"ann": 1000000}`)
	ann := b.Connect(testbed.Direct, "ann")
	b.Configure(testbed.Config{}.String())
	for _, command := range []string{"reload", "upgrade", "check"} {
		wantRefusal(b, []string{command}, "2 from ", "config.py", "`mmgate user adopt`")
	}
	wantRefusal(b, []string{"user", "adopt", "other.py"}, "no user comes from", "config.py")
	wantRefusal(b, []string{"user", "adopt", "--discard"}, "name the files")

	lab.WantText(t, b.Cmd("user", "adopt"), "Adopted 2 users")
	b.Cmd("user", "set", "bob", "--disable")
	b.Cmd("reload")
	lab.Check(t, ann.Echo(1000))
	b.WantRefused(testbed.Direct, "", "bob", "disabled")
	lab.EventuallyEqual(t, "the used quota", testbed.WireBytes(ann), func() int64 { return b.User("ann").Used })
	if u := b.User("ann"); u.Source != "store" || u.Quota == nil || *u.Quota != 1000000 {
		t.Errorf("ann is %+v", u)
	}
}

func TestAStartThatWouldDropUsersIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		args   []string
		served bool
	}{
		"adopt":   {[]string{"user", "adopt"}, true},
		"discard": {[]string{"user", "adopt", "--discard", "config.py"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			b := withFile(t, configPy("ann"))
			b.Stop()
			b.Configure(testbed.Config{}.String())
			b.Edge.Sh("rm " + b.Dir + "/config.py")
			if code := b.Launch().Wait(); code == 0 || !strings.Contains(b.Log(), "`mmgate user adopt`") {
				t.Fatalf("exit %d: %s", code, b.Log())
			}
			b.Cmd(test.args...)
			b.Start()
			if served := b.Serves(mt.Secret("ann")); served != test.served {
				t.Errorf("ann is served: %v", served)
			}
		})
	}
}

func TestAFileDoesNotUndoABan(t *testing.T) {
	b := withFile(t, configPy("ann"))
	b.AddUser("bob", `"enabled": false`)
	b.Write("config.py", configPy("ann", "bob", "cat"))
	lab.Eventually(t, "the file to be read", func() bool { return b.User("cat").Name != "" })
	b.WantRefused(testbed.Direct, "", "bob", "disabled")
}

func TestAFileThatABotKeepsRewritingIsFollowed(t *testing.T) {
	for name, tail := range map[string]string{"plain": "", "a program": "def unused(): pass\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t).WithTelegram()
			b.Write("config.py", configPy("ann", "bob")+tail)
			b.Run(testbed.Config{Tables: listsFile + fmt.Sprintf("python = %q\n", lab.Need(t, "python3"))}.String())
			ann := b.Connect(testbed.Direct, "ann")
			for _, names := range [][]string{{"ann"}, {"ann", "cat", "dan"}} {
				lab.EventuallyEqual(t, "the number of users", float64(len(names)), func() float64 {
					b.Write("config.py", configPy(names...)+tail)
					return b.Metric("mmgate_users")
				})
			}
			lab.Check(t, ann.Echo(100))
		})
	}
}
