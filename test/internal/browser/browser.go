// Package browser starts a headless Chromium inside a lab host, to be driven with chromedp.
//
//	tab := browser.New(t, host)
//	tab.Do(chromedp.Navigate("http://127.0.0.1:9091/"))
//	title := browser.Get(tab, chromedp.Title())
package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"mmgate/test/internal/lab"
)

// A Tab is the one tab of a browser.
type Tab struct {
	Context context.Context // for calling chromedp directly; it has no deadline

	t       testing.TB
	mu      sync.Mutex
	console []string
}

// New starts a browser that ends with the test. If that fails, the console is shown.
func New(t testing.TB, host *lab.Host, options ...chromedp.ExecAllocatorOption) *Tab {
	t.Helper()
	options = slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(lab.Need(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it does not start otherwise
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.ModifyCmdFunc(inside(t, host)),
	}, options)
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	ctx, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	lab.Check(t, chromedp.Do(ctx)) // the first call starts the process

	tab := &Tab{Context: ctx, t: t}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			tab.mu.Lock()
			tab.console = append(tab.console, fmt.Sprintf("%s: %s", message.Type, message.Text))
			tab.mu.Unlock()
		}
	}()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the browser's console:\n%s", strings.Join(tab.Console(), "\n"))
		}
	})
	return tab
}

// inside makes a command enter the host, since chromedp starts it from a goroutine of its own.
// The browser needs no signal to end with the test binary: it exits when its pipe closes.
func inside(t testing.TB, host *lab.Host) func(*exec.Cmd) {
	t.Helper()
	nsenter := lab.Need(t, "nsenter")
	var namespace *os.File
	lab.Check(t, host.Do(func() (err error) {
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	t.Cleanup(func() { namespace.Close() })
	return func(cmd *exec.Cmd) {
		cmd.Path = nsenter
		cmd.Args = append([]string{nsenter, fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}, cmd.Args...)
	}
}

// Site makes a name lead to an address, and accepts its certificate unchecked.
func Site(name, ip string) chromedp.ExecAllocatorOption {
	return func(a *chromedp.ExecAllocator) {
		chromedp.Flag("host-resolver-rules", "MAP "+name+" "+ip)(a)
		chromedp.IgnoreCertErrors(a)
	}
}

// Do runs actions that must succeed within lab.Patience.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	for _, step := range steps {
		Get(tab, step)
	}
}

// Get is Do for an action that has a result.
func Get[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.Context, lab.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	lab.Check(tab.t, err)
	return result
}

// Console returns the console's lines so far, such as "error: …" and "exception: …".
func (tab *Tab) Console() []string {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	return slices.Clone(tab.console)
}
