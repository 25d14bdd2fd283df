package panel

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

// field is one input of a form.
type field struct {
	Name, Label       string
	Type              string // of the input, or "textarea"; a field with Options is a list
	Options           []option
	Placeholder, Hint string
	Value, Error      string
	Focus             bool
}

// setting is a field of the form for a user. Its Name is the API's.
type setting struct {
	field
	rare    bool                      // folded away
	onlyNew bool                      // of a new user alone
	parse   func(string) (any, error) // nil leaves the text to the API
	show    func(api.User) string
}

func parser[T any](parse func(string) (T, error)) func(string) (any, error) {
	return func(text string) (any, error) {
		if api.IsNone(text) {
			return nil, nil
		}
		return parse(strings.TrimSpace(text))
	}
}

func shown[T any](value *T, write func(T) string) string {
	if value == nil {
		return ""
	}
	return write(*value)
}

func plain[T any](value T) string           { return fmt.Sprint(value) }
func rate(bits int64) string                { return units.Rate(float64(bits)) }
func verbatim(text string) (string, error)  { return text, nil }
func moment(text string) (time.Time, error) { return api.ParseMoment(text, time.Now()) }

var settings = []setting{
	{field: field{Name: "username", Label: "Name", Hint: "It cannot be changed later"}, onlyNew: true},
	{
		field: field{Name: "expiration_rfc3339", Label: "Expires", Placeholder: "never", Hint: "Such as 30d, 3mo or 2030-01-31 18:00"},
		parse: parser(moment), show: func(u api.User) string { return shown(u.Expires, units.Moment) },
	},
	{
		field: field{Name: "data_quota_bytes", Label: "Quota", Placeholder: "no limit", Hint: "Both ways together, such as 50GB"},
		parse: parser(api.ParseSize), show: func(u api.User) string { return shown(u.Quota, units.Size) },
	},
	{
		field: field{Name: "quota_period", Label: "Reset the quota", Options: []option{{"", "Never"}, {"daily", "Daily"}, {"monthly", "Monthly"}}, Hint: "At midnight UTC"},
		show:  func(u api.User) string { return strings.TrimPrefix(u.QuotaPeriod, "never") },
	},
	{
		field: field{Name: "max_unique_ips", Label: "Addresses at a time", Placeholder: "no limit", Hint: "Limits how far a link can be shared"},
		parse: parser(api.ParseCount), show: func(u api.User) string { return shown(u.MaxAddrs, plain) },
	},
	{
		field: field{Name: "max_tcp_conns", Label: "Connections", Placeholder: "no limit", Hint: "A device opens up to 8"},
		parse: parser(api.ParseCount), show: func(u api.User) string { return shown(u.MaxConns, plain) },
	},
	{field: field{Name: "note", Label: "Note", Type: "textarea", Hint: "For you, such as how to reach them"}, show: func(u api.User) string { return u.Note }},
	{
		field: field{Name: "rate_limit_down_bps", Label: "Download rate", Placeholder: "no limit", Hint: "Such as 10Mbit or 2MB/s"}, rare: true,
		parse: parser(api.ParseRate), show: func(u api.User) string { return shown(u.RateDown, rate) },
	},
	{
		field: field{Name: "rate_limit_up_bps", Label: "Upload rate", Placeholder: "no limit", Hint: "Such as 10Mbit or 2MB/s"}, rare: true,
		parse: parser(api.ParseRate), show: func(u api.User) string { return shown(u.RateUp, rate) },
	},
	{
		field: field{Name: "user_ad_tag", Label: "Ad tag", Placeholder: "the gateway's", Hint: "32 hex digits, from @MTProxybot"}, rare: true,
		parse: parser(verbatim), show: func(u api.User) string { return shown(u.AdTag, plain) },
	},
	{
		field: field{Name: "domain", Label: "Domain", Placeholder: "the default", Hint: "In their FakeTLS link: a host name, or auto"}, rare: true,
		parse: parser(verbatim), show: func(u api.User) string { return shown(u.Domain, plain) },
	},
	{field: field{Name: "secret", Label: "Secret", Placeholder: "random", Hint: "To keep a link that they have already"}, rare: true, onlyNew: true, parse: parser(verbatim)},
}

// settingsForm adds a user, or changes one.
type settingsForm struct {
	Name string // "" for a new user

	// was holds the texts that the form began with. Only a field that differs is sent, so that
	// saving a note neither undoes a bot's renewal nor rounds a quota.
	was    url.Values
	typed  url.Values
	faults map[string]string
}

func (f *settingsForm) settings() []setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s setting) bool { return s.onlyNew && f.Name != "" })
}

// asTyped undoes what a browser does to the text of a field.
var asTyped = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\ufffd")

// body returns the request for the API, and notes each field that cannot be read.
func (f *settingsForm) body() map[string]any {
	body := map[string]any{}
	for _, s := range f.settings() {
		text := asTyped.Replace(f.typed.Get(s.Name))
		if s.Type != "textarea" {
			text = strings.TrimSpace(text) // a phone's keyboard adds a space after a word
		}
		var err error
		switch {
		case !f.typed.Has(s.Name), text == asTyped.Replace(f.was.Get(s.Name)):
		case !utf8.ValidString(text): // JSON would quietly change it
			err = errors.New("the text is not UTF-8")
		case text == "":
			body[s.Name] = nil
		case s.parse == nil:
			body[s.Name] = text
		default:
			body[s.Name], err = s.parse(text)
		}
		if err != nil {
			f.faults[s.Name] = err.Error()
		}
	}
	return body
}

// submit calls the API. If it reports false, the form has been shown again.
func (f *settingsForm) submit(r *request, method, path string) (accepted bool, _ error) {
	f.typed, f.faults = r.PostForm, map[string]string{}
	body := f.body()
	if len(f.faults) > 0 {
		return false, f.show(r, http.StatusBadRequest)
	}
	_, err := api.Call[any](r.Context(), r.api, method, path, body)
	if err == nil {
		return true, nil
	}
	if name, text := fieldOf(err); slices.ContainsFunc(f.settings(), func(s setting) bool { return s.Name == name }) {
		f.faults[name] = text
	} else {
		r.notify("bad", err.Error())
	}
	return false, f.show(r, statusOf(err))
}

// fieldOf finds the field that a refusal of the API is about.
func fieldOf(err error) (name, text string) {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		return "", ""
	}
	text = refusal.Message
	if _, rest, ok := strings.Cut(text, `": `); ok && strings.HasPrefix(text, `user "`) {
		text = rest
	}
	switch {
	case strings.HasPrefix(text, "that secret"):
		return "secret", text
	case refusal.Code == "user_exists":
		return "username", text
	case strings.HasPrefix(text, "the note"):
		return "note", text
	}
	if name, rest, ok := strings.Cut(text, ": "); ok && !strings.Contains(name, " ") {
		return name, rest
	}
	if refusal.Code == "bad_request" && strings.Contains(text, "domain") {
		return "domain", text
	}
	return "", ""
}

func (f *settingsForm) show(r *request, status int) error {
	var common, rare []field
	unfold, focused := false, false
	for _, s := range f.settings() {
		s.Value, s.Error = f.typed.Get(s.Name), f.faults[s.Name]
		s.Focus = !focused && (s.Error != "" || s.Name == "username" && len(f.faults) == 0)
		focused = focused || s.Focus
		if s.rare {
			rare, unfold = append(rare, s.field), unfold || s.Value != "" || s.Error != ""
		} else {
			common = append(common, s.field)
		}
	}
	title := "Add a user"
	if f.Name != "" {
		title = "Edit " + f.Name
	}
	return r.render(status, "settings", title, map[string]any{"Name": f.Name, "Was": f.was.Encode(), "Common": common, "Rare": rare, "Unfold": unfold})
}

func addPage(r *request) error { return new(settingsForm).show(r, http.StatusOK) }

func addUser(r *request) error {
	accepted, err := new(settingsForm).submit(r, http.MethodPost, "/v1/users")
	if !accepted {
		return err
	}
	r.notify("ok", "The user has been added. Send them a link.")
	return r.redirect(address("user", "name", strings.TrimSpace(asTyped.Replace(r.PostForm.Get("username")))))
}

func editPage(r *request) error {
	name, err := r.name()
	if err != nil {
		return err
	}
	u, err := api.Get[api.User](r.Context(), r.api, userPath(name))
	if err != nil {
		return err
	}
	f := settingsForm{Name: name, was: url.Values{}}
	for _, s := range f.settings() {
		f.was.Set(s.Name, s.show(u))
	}
	f.typed = f.was
	return f.show(r, http.StatusOK)
}

func editUser(r *request) (err error) {
	var f settingsForm
	if f.Name, err = r.name(); err != nil {
		return err
	}
	if f.was, err = url.ParseQuery(r.PostForm.Get("was")); err != nil {
		return badRequest("the form cannot be read: %v", err)
	}
	accepted, err := f.submit(r, http.MethodPatch, userPath(f.Name))
	if !accepted {
		return err
	}
	r.notify("ok", "Saved.")
	return r.redirect(address("user", "name", f.Name))
}
