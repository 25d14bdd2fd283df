package panel

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

// importFields name the command's flags, since the API's errors do.
var importFields = []field{
	{Name: "column", Label: "Read columns as (--column)", Type: "textarea", Placeholder: "email=username\ntotal_gb=quota",
		Hint: "HEADING=FIELD on each line. The fields are username, secret, enabled, disabled, expires, max_conns, max_ips, quota, quota_period, rate_up, rate_down, ad_tag, used, note and domain."},
	{Name: "skip_column", Label: "Leave out columns (--skip-column)", Type: "textarea", Hint: "A heading on each line"},
	{Name: "dates", Label: "Read 01/02/2030 as (--dates)", Options: []option{{"", "The file shows which"}, {"dmy", "Day first (dmy)"}, {"mdy", "Month first (mdy)"}}},
	{Name: "encoding", Label: "Encoding (--encoding)", Placeholder: "Unicode", Hint: "Such as windows-1251"},
}

type importForm struct {
	Typed url.Values
	File  *upload
	Fault string // of the file

	Preview *api.ImportResult
	Changes []importChange
}

// importChange is a row of the preview.
type importChange struct {
	Name     string
	Added    bool
	Settings []difference
}

type difference struct{ Name, From, To string }

// Fields returns the options, as they were typed.
func (f *importForm) Fields() []field {
	fields := slices.Clone(importFields)
	for i := range fields {
		fields[i].Value = f.Typed.Get(fields[i].Name)
	}
	return fields
}

// Unlisted counts the changes that the preview leaves out.
func (f *importForm) Unlisted() int { return max(f.Preview.Added+f.Preview.Updated-len(f.Changes), 0) }

func (f *importForm) query(commit bool) url.Values {
	query := url.Values{
		"dry_run": {strconv.FormatBool(!commit)}, "preview": {strconv.FormatBool(!commit)},
		"overwrite": {strconv.FormatBool(f.Typed.Has("overwrite"))}, "skip_unknown": {strconv.FormatBool(f.Typed.Has("skip_unknown"))},
	}
	for _, option := range importFields {
		for line := range strings.Lines(f.Typed.Get(option.Name)) {
			if line = strings.TrimSpace(line); line != "" {
				query.Add(option.Name, line)
			}
		}
	}
	return query
}

func importPage(r *request) error {
	return r.render(http.StatusOK, "import", "Import users", &importForm{})
}

// importFile shows a preview, or imports the file of one.
func (p *Panel) importFile(r *request) (err error) {
	f := &importForm{Typed: url.Values{}}
	refuse := func(status int, fault string) error {
		f.Fault = fault
		return r.render(status, "import", "Import users", f)
	}
	switch f.File, err = p.uploads.read(r, f.Typed); {
	case err != nil:
		return refuse(http.StatusBadRequest, err.Error())
	case f.File == nil && f.Typed.Has("upload"):
		return refuse(http.StatusBadRequest, "the file is no longer kept; choose it again")
	case f.File == nil:
		return refuse(http.StatusBadRequest, "choose a file")
	}
	commit := f.Typed.Has("confirmed")
	n, err := api.Call[api.ImportResult](r.Context(), r.api, http.MethodPost, "/v1/import?"+f.query(commit).Encode(), bytes.NewReader(f.File.data))
	if err != nil {
		return refuse(statusOf(err), err.Error())
	}
	if n.Added+n.Updated+n.Unchanged == 0 {
		return refuse(http.StatusBadRequest, "the file lists no users; give each a row below the headings")
	}
	if commit {
		p.uploads.drop(f.File.ID)
		r.notify("ok", "Imported: "+describe.Import(n)+".")
		return r.redirect(address("users"))
	}
	f.Preview = &n
	for _, c := range n.Changes {
		f.Changes = append(f.Changes, importChange{c.After.Name, c.Before == nil, differences(c)})
	}
	return r.render(http.StatusOK, "import", "Import users", f)
}

// differences compares what the form for a user would show before and after.
func differences(c api.ImportChange) (all []difference) {
	before := *cmp.Or(c.Before, &api.User{Enabled: true})
	add := func(name, from, to string) {
		if from != to {
			all = append(all, difference{name, from, to})
		}
	}
	for _, s := range settings {
		if !s.onlyNew {
			add(s.Label, s.show(before), s.show(c.After))
		}
	}
	yes := map[bool]string{true: "yes", false: "no"}
	add("Enabled", yes[before.Enabled], yes[c.After.Enabled])
	add("Used", units.Size(before.Used), units.Size(c.After.Used))
	if c.NewSecret {
		add("Secret", "the present one", "another, so their links stop working")
	}
	return all
}

func exportPage(r *request) error { return r.render(http.StatusOK, "export", "Export users", nil) }

func exportUsers(r *request) error {
	format, contentType := "csv", "text/csv; charset=utf-8"
	if r.PostForm.Get("format") == "json" {
		format, contentType = "json", "application/json"
	}
	file, err := r.api.Open(r.Context(), http.MethodGet, "/v1/export?format="+format, nil)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.download("users-"+time.Now().Format(time.DateOnly)+"."+format, contentType, func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}
