package panel

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

//go:embed templates static
var files embed.FS

var functions = template.FuncMap{
	"address": address, "static": staticAddress, "escape": url.QueryEscape,
	"size": units.Size, "figure": units.Figure, "moment": units.Moment, "outOf": describe.OutOf,
	"state": describe.State, "networks": describe.Networks,
	"auditWho": describe.AuditWho, "auditVia": describe.AuditVia, "auditWhat": describe.AuditWhat,
	"number": number, "sentence": sentence, "relative": relative,
	"second": func(t time.Time) string { return t.Local().Format(time.DateTime) },
	"zone":   func() string { return time.Now().Format("MST") },
}

// templates holds each page inside the layout. They are parsed at the first request, which most processes never get.
var templates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(functions).ParseFS(files, "templates/layout.html", "templates/parts.html"))
	names, _ := fs.Glob(files, "templates/*.html") // the pattern is well formed
	pages := map[string]*template.Template{}
	for _, name := range names {
		pages[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, name))
	}
	return pages
})

// sections says under which entry of the navigation a page is.
var sections = map[string]string{
	"overview": "overview", "drain": "overview", "usage": "usage", "changes": "changes",
	"users": "users", "user": "users", "settings": "users", "confirm": "users", "import": "users", "export": "users",
}

func (r *request) render(status int, page, title string, data any) error {
	notices := r.notices
	if r.session != nil && r.refresh() == "" {
		if left := r.session.notices.Swap(nil); left != nil {
			r.notices = *left
			for _, n := range notices {
				r.notify(n.Tone, n.Text)
			}
		}
	}
	var html bytes.Buffer
	err := templates()[page].Execute(&html, map[string]any{
		"Title": title, "Section": sections[page], "LoggedIn": r.session != nil, "Notices": r.notices, "Page": data,
	})
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.w.WriteHeader(status)
	_, _ = html.WriteTo(r.w) // a browser that has left needs no error page
	return nil
}

func serveStatic(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	http.ServeFileFS(w, r, files, "static/"+r.PathValue("name"))
}

// staticAddress changes with the file's content, so that a browser may keep it for good.
func staticAddress(name string) (string, error) {
	content, err := files.ReadFile("static/" + name)
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%sstatic/%s?v=%x", root, name, sum[:6]), err
}

// number writes an int, an int64 or a uint64 with commas.
func number(n any) string {
	switch n := n.(type) {
	case int:
		return humanize.Comma(int64(n))
	case int64:
		return humanize.Comma(n)
	case uint64:
		return humanize.Comma(int64(n))
	}
	return fmt.Sprint(n)
}

// sentence gives a message of the API a capital letter, unless it starts with something to be typed, such as a key.
func sentence(text string) string {
	word, _, _ := strings.Cut(text, " ")
	if word == "" || word == "mmgate" || strings.ContainsAny(word, "._/=") {
		return text
	}
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:]
}

// relative writes "in 12 days" or "3 hours ago".
func relative(t time.Time) string {
	span := time.Until(t).Abs()
	var text string
	switch hours := int64(span.Round(time.Hour).Hours()); {
	case span < time.Hour:
		text = units.Count(max(int(span.Minutes()), 1), "minute")
	case hours < 48:
		text = units.Count(hours, "hour")
	case hours < 3*365*24:
		text = units.Count((hours+12)/24, "day")
	default:
		text = units.Count(max(t.Year()-time.Now().Year(), time.Now().Year()-t.Year()), "year")
	}
	if t.Before(time.Now()) {
		return text + " ago"
	}
	return "in " + text
}
