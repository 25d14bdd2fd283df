// Package operator uses the panel over HTTP as a browser without scripts would.
package operator

import (
	"bytes"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"mmgate/test/internal/lab"
)

// The panel that Table configures.
const (
	Token = "0123456789abcdef0123456789abcdef"
	Base  = "http://127.0.0.1:9091"
	Table = "[admin]\nlisten = \"127.0.0.1:9091\"\ntoken = \"" + Token + "\"\n"
)

// Operator keeps cookies and follows redirects.
type Operator struct {
	Client *http.Client
	Base   string
	Header http.Header // of every request
	t      testing.TB
}

// New returns an operator on the host who has not logged in.
func New(t testing.TB, host *lab.Host) *Operator {
	o := &Operator{Client: host.HTTP(), Base: Base, Header: http.Header{}, t: t}
	o.Client.Jar, _ = cookiejar.New(nil) // never fails
	return o
}

// LogIn gives the token, which must be right, and goes on to a page.
func (o *Operator) LogIn(next string) *Operator {
	o.t.Helper()
	o.Post("/panel/login", url.Values{"token": {Token}, "next": {next}}).Want(http.StatusOK, "Log out")
	return o
}

// Page is an answer.
type Page struct {
	*http.Response
	HTML string
	root *html.Node
	o    *Operator
}

// Get asks for a page.
func (o *Operator) Get(path string) *Page {
	o.t.Helper()
	return o.do(http.MethodGet, path, "", nil)
}

// Post sends a form.
func (o *Operator) Post(path string, form url.Values) *Page {
	o.t.Helper()
	return o.do(http.MethodPost, path, "application/x-www-form-urlencoded", strings.NewReader(form.Encode()))
}

// Upload sends a form to the import, with a file unless that is nil.
func (o *Operator) Upload(file []byte, form url.Values) *Page {
	o.t.Helper()
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for name := range form {
		lab.Check(o.t, parts.WriteField(name, form.Get(name)))
	}
	if file != nil {
		part, err := parts.CreateFormFile("file", "customers.csv")
		lab.Check(o.t, err)
		_, err = part.Write(file)
		lab.Check(o.t, err)
	}
	lab.Check(o.t, parts.Close())
	return o.do(http.MethodPost, "/panel/import", parts.FormDataContentType(), &body)
}

func (o *Operator) do(method, path, contentType string, body io.Reader) *Page {
	o.t.Helper()
	request, err := http.NewRequest(method, o.Base+path, body)
	lab.Check(o.t, err)
	request.Header, request.Host = o.Header.Clone(), o.Header.Get("Host")
	request.Header.Set("Content-Type", contentType)
	response, err := o.Client.Do(request)
	lab.Check(o.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	lab.Check(o.t, err)
	root, err := html.Parse(bytes.NewReader(text))
	lab.Check(o.t, err)
	return &Page{response, string(text), root, o}
}

// Want checks the status, and that the page's text has each part.
func (p *Page) Want(status int, parts ...string) *Page {
	p.o.t.Helper()
	if p.StatusCode != status {
		p.o.t.Fatalf("%s: status %d, want %d:\n%s", p.Request.URL, p.StatusCode, status, p.Text(""))
	}
	lab.WantText(p.o.t, p.Text(""), parts...)
	return p
}

func attribute(n *html.Node, name string) (value string, ok bool) {
	for _, a := range n.Attr {
		if a.Key == name {
			return a.Val, true
		}
	}
	return "", false
}

func textOf(root *html.Node) string {
	var text strings.Builder
	for n := range root.Descendants() {
		if n.Type == html.TextNode {
			text.WriteString(n.Data)
		}
	}
	return text.String()
}

// Text returns that of the element with the id, or with "" of the whole page.
func (p *Page) Text(id string) string {
	for n := range p.root.Descendants() {
		if own, _ := attribute(n, "id"); own == id && n.Type == html.ElementNode {
			return textOf(n)
		}
	}
	return ""
}

// Values lists an attribute of every element that has it and whose other attribute is as given.
func (p *Page) Values(name, other, value string) (all []string) {
	for n := range p.root.Descendants() {
		if found, _ := attribute(n, other); found == value {
			own, _ := attribute(n, name)
			all = append(all, own)
		}
	}
	return all
}

// Form returns the address and the fields of the first form of the page's content.
func (p *Page) Form() (action string, fields url.Values) {
	p.o.t.Helper()
	for form := range p.root.Descendants() {
		if action, _ = attribute(form, "action"); form.Data != "form" || action == "/panel/logout" {
			continue
		}
		fields = url.Values{}
		for n := range form.Descendants() {
			name, _ := attribute(n, "name")
			value, _ := attribute(n, "value")
			kind, _ := attribute(n, "type")
			_, checked := attribute(n, "checked")
			_, selected := attribute(n, "selected")
			switch {
			case n.Type != html.ElementNode:
			case n.Data == "input" && (kind != "checkbox" || checked):
				fields.Add(name, value)
			case n.Data == "textarea":
				fields.Add(name, strings.ReplaceAll(textOf(n), "\n", "\r\n"))
			case selected:
				name, _ = attribute(n.Parent, "name")
				fields.Add(name, value)
			}
		}
		return action, fields
	}
	p.o.t.Fatalf("%s has no form:\n%s", p.Request.URL, p.Text(""))
	return "", nil
}

// Submit sends that form, with the given names and values typed in.
func (p *Page) Submit(pairs ...string) *Page {
	p.o.t.Helper()
	action, fields := p.Form()
	for i := 0; i < len(pairs); i += 2 {
		fields.Set(pairs[i], pairs[i+1])
	}
	return p.o.Post(action, fields)
}
