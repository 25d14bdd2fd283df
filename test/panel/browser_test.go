package panel

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	_ "modernc.org/sqlite"

	"mmgate/test/internal/browser"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/operator"
	"mmgate/test/internal/testbed"
)

type tab struct {
	*browser.Tab
	t *testing.T
}

// until waits for an expression to be true, across page loads.
func (tab tab) until(expression string) {
	tab.t.Helper()
	lab.Eventually(tab.t, expression, func() bool {
		ctx, cancel := context.WithTimeout(tab.Context, lab.Patience)
		defer cancel()
		is, _ := chromedp.Run(ctx, chromedp.Evaluate[bool](`document.readyState === 'complete' && Boolean(`+expression+`)`)) // it fails while a page loads
		return is
	})
}

func (tab tab) sees(text string) {
	tab.t.Helper()
	tab.until(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

func (tab tab) click(selector string) {
	tab.t.Helper()
	tab.Do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("document.querySelector(%q).scrollIntoView({block: 'center'})", selector)), chromedp.Click(chromedp.CSS(selector)))
}

func (tab tab) open(path string) {
	tab.t.Helper()
	tab.Do(chromedp.Navigate(operator.Base + "/panel/" + path))
}

// look checks that the page fits a desktop and a phone, and leaves it as on the phone.
// If SCREENSHOTS names a folder, it saves pictures there, light and dark.
func (tab tab) look(name string) {
	tab.t.Helper()
	for _, width := range []int64{1200, 360} {
		tab.Do(chromedp.EmulateViewport(width, 740))
		if over := browser.Get(tab.Tab, chromedp.Evaluate[int]("document.documentElement.scrollWidth - innerWidth")); over > 0 {
			tab.t.Errorf("at %d px, %s is %d px too wide", width, name, over)
		}
		folder := os.Getenv("SCREENSHOTS")
		if folder == "" {
			continue
		}
		tab.Do(chromedp.Evaluate[chromedp.Void]("scrollTo(0, 0)"))
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(tab.Context, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			lab.Check(tab.t, err)
			picture := browser.Get(tab.Tab, chromedp.FullScreenshot(100))
			lab.Check(tab.t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), picture, 0o600))
		}
	}
}

func TestAnOperatorInABrowser(t *testing.T) {
	b, _ := start(t)
	tab := tab{browser.New(t, b.Edge), t}
	tab.open("")
	tab.look("login")
	tab.Do(chromedp.Navigate(oneTimeAddress(b)))
	tab.sees("logs you in once")
	tab.until("location.hash === ''")
	tab.Do(chromedp.KeyEvent(kb.Enter))
	tab.sees("There are no users yet")
	tab.look("overview-empty")

	// A user is added by keyboard alone, with a mistake on the way.
	tab.open("add")
	tab.until("document.activeElement.name === 'username'")
	tab.Do(chromedp.KeyEvent("alice\t30d\t50" + kb.Enter))
	tab.sees("The size has no unit")
	tab.until("document.activeElement.name === 'data_quota_bytes'")
	tab.look("add")
	tab.Do(chromedp.KeyEvent(kb.End + "GB" + kb.Enter))
	tab.sees("The user has been added")
	equal(t, "the quota", *b.User("alice").Quota, 50e9)
	tab.Do(chromedp.Evaluate[chromedp.Void]("navigator.clipboard.writeText = async (text) => { window.copied = text; }"))
	tab.click("[data-copy]")
	tab.until(fmt.Sprintf("window.copied === %q", b.User("alice").Links.TLS[0]))

	tab.open("import")
	tab.look("import")
	tab.Do(chromedp.SetUploadFiles(chromedp.CSS("#file"), []string{b.Write("customers.csv", customers(60))}))
	tab.click("#upload button")
	tab.sees("Import customers.csv?")
	tab.look("preview")
	tab.click("#preview button")
	tab.sees("60 added")

	// The overview follows the gateway without a reload.
	addHistory(t, b)
	tab.open("")
	for _, name := range []string{"user_17", "user_12", "user_17", "user_4"} {
		lab.Check(t, b.Connect(testbed.Direct, name).Echo(300_000))
	}
	b.Cmd("backend", "drain", "127.0.0.1:8090")
	tab.until("document.querySelector('#busiest').innerText.includes('user_17') && document.querySelector('.heat .h0')")
	tab.sees("Outage")
	tab.look("overview")
	b.Cmd("backend", "resume", "127.0.0.1:8090")

	tab.open("users")
	tab.look("users")
	tab.click("#tick-all")
	tab.sees("50 selected")
	tab.click("[name=everyone]")
	tab.click("[value=user_11]")
	tab.sees("49 selected")
	tab.look("selection")
	tab.Do(chromedp.KeyEvent(kb.Enter + kb.Enter)) // to the first action, and do it
	tab.sees("Renew 49 users?")
	tab.look("renew")
	tab.click("main button")
	tab.sees("49 users renewed")

	long := strings.Repeat("W", 256)
	b.AddUser(long, `"enabled": false, "note": "`+long+`"`)
	b.WantRefused(testbed.Direct, "", long, "disabled")
	for name, path := range map[string]string{
		"user": "user?name=user_11", "user-long": "user?name=" + long, "users-long": "users?search=W", "users-none": "users?search=nobody",
		"remove": "change?action=remove&name=" + long, "edit": "edit?name=user_11", "usage": "usage", "changes": "changes", "export": "export",
		"drain": "backend?pool=rekeyed&addr=127.0.0.1:8090",
	} {
		tab.open(path)
		tab.until("!document.querySelector('[data-pending]')")
		tab.look(name)
	}
	for _, line := range tab.Console() {
		if !strings.Contains(line, "status of 400") { // the mistake above
			t.Errorf("the console has %s", line)
		}
	}
}

// addHistory writes a month of usage into the store, for the charts.
func addHistory(t *testing.T, b *testbed.Bed) {
	db, err := sql.Open("sqlite", filepath.Join(b.StateDir, "users.db")+"?_pragma=busy_timeout(30000)")
	lab.Check(t, err)
	defer db.Close()
	_, err = db.Exec(`
		WITH RECURSIVE ago(n) AS (SELECT 29 UNION ALL SELECT n - 1 FROM ago WHERE n > 1)
		INSERT INTO usage (day, name, worker, slot, rev, up, down, connects)
		SELECT unixepoch() / 86400 - n, name, 'telegram', origin, meta.rev, abs(random() % 90000000), abs(random() % 20000000) * (60 - n), 20
		FROM ago CROSS JOIN users CROSS JOIN meta`)
	lab.Check(t, err)
}
