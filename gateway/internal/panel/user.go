package panel

import (
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/skip2/go-qrcode"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

const shownChanges = 5

type userPage struct {
	api.Why
	Facts [][]string
	File  string // that owns the user, if one does
	Links []link

	NoRefusals  string
	LinkInDoubt bool

	Days      *chart
	DaysError error

	Audit      api.Audit
	AuditError error
}

// link is something to send to the customer.
type link struct {
	Label string
	Down  bool // its edge is
	Text  string
	Open  template.URL
	Chat  string // the form that any chat makes clickable, if there is one
	QR    qr
}

// qr is a QR code as an SVG path.
type qr struct {
	Size int
	Path string
}

func userPath(name string, rest ...string) string {
	return api.Path("/v1/users", append([]string{name}, rest...)...)
}

// name is the user whom the page is about.
func (r *request) name() (string, error) {
	if name := r.URL.Query().Get("name"); name != "" {
		return name, nil
	}
	return "", badRequest("the address names no user")
}

func (p *Panel) userPage(r *request) error {
	name, err := r.name()
	if err != nil {
		return err
	}
	var page userPage
	if page.Why, err = api.Get[api.Why](r.Context(), r.api, userPath(name, "why")); err != nil {
		return err
	}
	if page.Links, err = readLinks(r, name); err != nil {
		return err
	}
	page.Facts = slices.DeleteFunc(describe.UserRows(page.User), func(row []string) bool { return row[0] == "note" })
	page.NoRefusals, page.LinkInDoubt = describe.NoRefusals(page.Why)
	if strings.HasPrefix(page.User.Source, "/") {
		page.File = page.User.Source
	}
	page.Days, page.DaysError = p.lastMonth(r, name, page.User.Source == "fleet")
	page.Audit, page.AuditError = readAudit(r, name, "", shownChanges)
	page.Blocks = hints(page.Blocks)
	return r.render(http.StatusOK, "user", name, page)
}

func readLinks(r *request, name string) ([]link, error) {
	edges, err := api.Get[[]api.EdgeLinks](r.Context(), r.api, userPath(name, "links"))
	if err != nil {
		return nil, err
	}
	var all []link
	for i, edge := range edges {
		texts := describe.Links(edge.Links)
		if i == 0 && edge.Page != "" { // it is the same for each edge
			texts = slices.Insert(texts, min(len(texts), 1), edge.Page)
		}
		for _, text := range texts {
			l, err := newLink(labelOf(edge, text), text)
			if err != nil {
				return nil, err
			}
			if len(edges) > 1 && text != edge.Page {
				l.Label, l.Down = edge.Edge+", "+l.Label, !edge.Alive
			}
			all = append(all, l)
		}
	}
	return all, nil
}

func labelOf(edge api.EdgeLinks, text string) string {
	switch links := edge.Links; {
	case text == edge.Page:
		return "Their own page"
	case slices.Contains(links.TLS, text):
		return "FakeTLS"
	case slices.Contains(links.Web, text):
		return "WEB"
	case slices.Contains(links.Secure, text):
		return "Secure (dd)"
	}
	return "Classic"
}

func newLink(label, text string) (link, error) {
	l := link{Label: label, Text: text}
	if rest, ok := strings.CutPrefix(text, "tg://"); ok { // html/template lets no such scheme through by itself
		l.Open, l.Chat = template.URL(text), "https://t.me/"+rest
	} else if strings.HasPrefix(text, "https://") {
		l.Open = template.URL(text)
	}
	code, err := qrcode.New(text, qrcode.Medium)
	if err != nil {
		return l, err
	}
	var path strings.Builder
	modules := code.Bitmap()
	for y, row := range modules {
		for x := 0; x < len(row); x++ {
			start := x
			for x < len(row) && row[x] {
				x++
			}
			if x > start {
				fmt.Fprintf(&path, "M%d %dh%dv1H%[1]dz", start, y, x-start)
			}
		}
	}
	l.QR = qr{len(modules), path.String()}
	return l, nil
}
