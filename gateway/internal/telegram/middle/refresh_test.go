package middle

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf16"

	"golang.org/x/sys/unix"
)

// A page is one document on a web server. An empty one is a 503.
type page struct {
	url  string
	text atomic.Value
}

func newPage(t *testing.T, text string, skew time.Duration) *page {
	p := new(page)
	p.text.Store(text)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		if text := p.text.Load().(string); text != "" {
			_, _ = io.WriteString(w, text)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(web.Close)
	p.url = web.URL + "/doc?token=hunter2"
	return p
}

func TestAListThatComesLateTurnsTheTagOn(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r, list := newRig(t, ""), newPage(t, "", 0)
	r.opts.List = list.url
	r.start().waitCause(NoList)
	list.text.Store(listing(2, s))
	r.waitLinks(2, s)
	if log := r.logText(); !strings.Contains(log, "HTTP status 503") || strings.Contains(log, "hunter2") {
		t.Error(log)
	}
	if r.kept(list4) != listing(2, s) || r.kept(secret) != testSecret {
		t.Errorf("kept %q and %q", r.kept(list4), r.kept(secret))
	}
	if info, err := os.Stat(filepath.Join(r.opts.StateDir, about[secret].cache)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the secret's copy: %v, %v", info, err)
	}
}

func TestTheLastGoodCopyOutlivesBadDocuments(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, "proxy_for 2 127.0.")
	r.put(filepath.Join(r.opts.StateDir, about[list4].cache), listing(2, s))
	r.put(filepath.Join(r.opts.StateDir, about[secret].cache), testSecret)
	r.opts.Secret = newPage(t, "<html><body>Please sign in to the network</body></html>\n", 0).url
	r.start().waitLinks(2, s)
	r.waitLog("last good copy of the server list")
	r.waitLog("a web page, not a secret")
	if got := Check(t.Context(), r.opts); len(got.Stale) != 2 || len(got.DCs) != 1 || got.DCs[0].Fault != nil {
		t.Errorf("report %+v", got)
	}
	if r.kept(list4) != listing(2, s) || r.kept(secret) != testSecret {
		t.Errorf("kept %q and %q", r.kept(list4), r.kept(secret))
	}
}

func TestFailingLinksMakeUsFetchAgain(t *testing.T) {
	newSecret := strings.ToUpper(testSecret)
	s := newServer(t, behaviour{secret: newSecret}).addr
	r, list, key := newRig(t, ""), newPage(t, listing(2, refusing(t)), 0), newPage(t, testSecret, 0)
	r.opts.List, r.opts.Secret = list.url, key.url
	r.start().waitCause(Unreachable)
	list.text.Store(listing(2, s))
	r.waitCause(Secret)
	key.text.Store(newSecret)
	r.waitCause("")
}

func TestTheWebServersClockExplainsAHangUp(t *testing.T) {
	t.Parallel()
	for cause, skew := range map[Cause]time.Duration{Clock: time.Hour, Secret: 0} {
		t.Run(string(cause), func(t *testing.T) {
			r := newRig(t, "")
			r.opts.List = newPage(t, listing(2, newServer(t, behaviour{hangsUp: true}).addr), skew).url
			r.start().waitCause(cause)
		})
	}
}

func TestAStateFolderThatFailsStopsNothing(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s))
	r.opts.StateDir = filepath.Join(r.opts.StateDir, "missing")
	r.start().waitLinks(2, s)
	r.waitLog("cannot keep a copy of the server list")
}

func TestBadFilesAreNamed(t *testing.T) {
	r, dir := newRig(t, strings.Repeat("#", maxDocument+1)), t.TempDir()
	check(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	r.put(r.opts.Secret, "short")
	for path, want := range map[string]string{
		r.opts.List: "larger than 1 MiB", r.opts.Secret: "5 bytes long", dir: "not a regular file",
		filepath.Join(dir, "fifo"): "not a regular file", filepath.Join(dir, "missing"): "no such file",
	} {
		err := load(t.Context(), &Options{Secret: path}, secret).err
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v, want %q", path, err, want)
		}
	}
}

func TestOnlyTelegramsListBringsItsIPv6List(t *testing.T) {
	if got := new(Options).source(list6); got != about[list6].url {
		t.Errorf("by default: %q", got)
	}
	if got := (&Options{List: "own.conf"}).source(list6); got != "" {
		t.Errorf("beside the operator's list: %q", got)
	}
}

func utf16File(text string) []byte {
	b := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return b
}

const windowsList = "default 2;\r\nproxy_for 2 192.0.2.1:8888;\r\n"

func TestListsAsWindowsSavesThem(t *testing.T) {
	for _, raw := range [][]byte{[]byte("\ufeff" + windowsList), utf16File(windowsList)} {
		if doc, err := parse(list4, raw); err != nil || doc.list.Default != 2 || len(doc.list.Servers[2]) != 1 {
			t.Errorf("%q: %+v, %v", raw, doc, err)
		}
	}
}

// Whatever is accepted is enough to dial with.
func FuzzDocuments(f *testing.F) {
	f.Add(utf16File(windowsList), []byte(testSecret))
	f.Add([]byte(windowsList), []byte("<html></html>"))
	f.Fuzz(func(t *testing.T, list, key []byte) {
		var s sources
		s.docs[list4], s.errs[list4] = parse(list4, list)
		s.docs[secret], s.errs[secret] = parse(secret, key)
		if fault := s.fault(); fault == errStarting || fault == nil && (len(s.merged().Servers) == 0 || len(s.dialer(new(Options)).secret) < 32) {
			t.Errorf("fault %v with %+v", fault, s.merged())
		}
	})
}
