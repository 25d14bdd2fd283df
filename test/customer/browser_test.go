package customer

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"mmgate/test/internal/browser"
	"mmgate/test/internal/lab"
)

// looks sums up what a customer sees.
const looks = `[
	document.documentElement.lang, getComputedStyle(document.body).direction, getComputedStyle(document.body).backgroundColor,
	document.documentElement.scrollWidth <= innerWidth ? "fits" : "too wide",
	[...document.images].filter(i => i.naturalWidth > 0).length + " codes", document.querySelector("h1").textContent,
].join("; ")`

// With SCREENSHOTS set to a folder, this test leaves a picture of each page there.
func TestThePageInChromium(t *testing.T) {
	e := startEdge(t)
	const name = `<img src=x onerror=alert(1)> Иван_Петров_из_Нижнего_Новгорода`
	expires := time.Now().AddDate(0, 0, 45).Format(time.RFC3339)
	e.AddUser(name, fmt.Sprintf(`"data_quota_bytes": 50000000000, "quota_period": "monthly", "expiration_rfc3339": %q`, expires))
	address := e.User(name).Page
	tab := browser.New(t, e.Client, browser.Site(pageHost, e.EdgeIP))

	backgrounds := map[string]string{"light": "rgb(243, 245, 248)", "dark": "rgb(16, 21, 28)"}
	for lang, direction := range map[string]string{"en": "ltr", "ru": "ltr", "fa": "rtl"} {
		emulate(t, tab, lang, "light")
		tab.Do(chromedp.Navigate(address))
		for width, scheme := range map[int64]string{360: "light", 1280: "dark"} {
			emulate(t, tab, lang, scheme)
			tab.Do(chromedp.EmulateViewport(width, 800))
			want := strings.Join([]string{lang, direction, backgrounds[scheme], "fits", "2 codes", name}, "; ")
			if got := browser.Get(tab, chromedp.Evaluate[string](looks)); got != want {
				t.Errorf("at %d px: %s, want %s", width, got, want)
			}
			if folder := os.Getenv("SCREENSHOTS"); folder != "" {
				picture := browser.Get(tab, chromedp.FullScreenshot(100))
				lab.Check(t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("customer-%s-%d.png", lang, width)), picture, 0o600))
			}
		}
	}
	if console, seen := tab.Console(), e.siteLog(); len(console) > 0 || seen != "" {
		t.Errorf("the console has %q, and the site was asked for\n%s", console, seen)
	}

	e.Call(http.MethodDelete, "/v1/selection?all=true", "")
	tab.Do(chromedp.Navigate(address))
	lab.Eventually(t, "the site's 404 page to load its style", func() bool { return strings.Contains(e.siteLog(), "GET /site.css") })
	if seen := e.siteLog(); strings.Contains(seen, path.Base(address)) {
		t.Errorf("the site has learnt the address:\n%s", seen)
	}
}

func emulate(t *testing.T, tab *browser.Tab, lang, scheme string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(tab.Context, lab.Patience)
	defer cancel()
	_, err := chromedp.Call(ctx, emulation.SetUserAgentOverride, emulation.SetUserAgentOverrideParams{UserAgent: "Chromium", AcceptLanguage: lang})
	lab.Check(t, err)
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err = chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	lab.Check(t, err)
}
