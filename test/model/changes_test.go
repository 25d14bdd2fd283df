package model

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"mmgate/test/internal/lab"
)

// drawSettings keeps the secret of a, or makes one up. Most users get in.
func (m *machine) drawSettings(t *rapid.T, a *account) settings {
	s := settings{secret: a.secret, quota: noQuota}
	if s.secret == "" || rapid.Bool().Draw(t, "new secret") {
		s.secret = m.newSecret()
	}
	switch rapid.SampledFrom([]string{"plain", "plan", "plan", "plan", "disabled", "expired", "no bytes"}).Draw(t, "kind") {
	case "plan":
		s.quota, s.expires = bigQuota, future
	case "disabled":
		s.disabled = true
	case "expired":
		s.expires = past
	case "no bytes":
		s.quota = 0
	}
	return s
}

func (s settings) fields() map[string]any {
	fields := map[string]any{"secret": s.secret, "enabled": !s.disabled, "expiration_rfc3339": nil, "data_quota_bytes": nil}
	if s.expires != "" {
		fields["expiration_rfc3339"] = s.expires
	}
	if s.quota != noQuota {
		fields["data_quota_bytes"] = s.quota
	}
	return fields
}

func (m *machine) asJSON(fields map[string]any) string {
	text, err := json.Marshal(fields)
	lab.Check(m.T, err)
	return string(text)
}

// request asks for a change, and reports whether it was acknowledged. One that the model allows
// may be refused only for a full disk.
func (m *machine) request(allowed bool, method, path, body string) bool {
	status, answer := m.API(method, path, body)
	done := status < http.StatusMultipleChoices
	excused := m.full && status >= http.StatusInternalServerError
	if done != allowed && !excused {
		m.T.Fatalf("%s %s %s: allowed should be %v, but the answer is %d %s", method, path, body, allowed, status, answer)
	}
	return done
}

func userPath(name string) string { return "/v1/users/" + url.PathEscape(name) }

func (m *machine) add(t *rapid.T) {
	name := rapid.SampledFrom(storeNames).Draw(t, "name")
	a := m.model[name]
	s := m.drawSettings(t, a)
	fields := s.fields()
	fields["username"] = name
	if m.request(!a.exists, http.MethodPost, "/v1/users", m.asJSON(fields)) {
		a.create(s, 0)
	}
	m.dial(name, s.secret)
}

func (m *machine) change(t *rapid.T) {
	name := rapid.SampledFrom(storeNames).Draw(t, "name")
	a := m.model[name]
	s, before := m.drawSettings(t, a), a.secret
	if m.request(a.exists, http.MethodPatch, userPath(name), m.asJSON(s.fields())) {
		a.settings = s
		m.dial(name, before)
	}
	m.dial(name, s.secret)
}

func (m *machine) remove(t *rapid.T) {
	name := rapid.SampledFrom(allNames).Draw(t, "name")
	a := m.model[name]
	if m.request(a.exists && slices.Contains(storeNames, name), http.MethodDelete, userPath(name), "") {
		a.exists = false
		m.dial(name, a.secret)
	}
}

func (m *machine) resetQuota(t *rapid.T) {
	name := rapid.SampledFrom(allNames).Draw(t, "name")
	a := m.model[name]
	if m.request(a.exists, http.MethodPost, userPath(name)+"/reset-quota", "") {
		a.setUsed(0)
	}
}

// importFile imports all of the store's names, from a file that may have a flaw.
func (m *machine) importFile(t *rapid.T) {
	flaw := rapid.SampledFrom([]string{"", "", "", "dry run", "unknown column", "bad last row"}).Draw(t, "flaw")
	path, file, extra := "/v1/import?overwrite=true", "name,link,enabled,expires,quota,used_bytes", ""
	if flaw == "unknown column" {
		file, extra = file+",total_gb", ",50"
	}
	after := accounts{}
	for _, name := range storeNames {
		a := *m.model[name]
		s, used := m.drawSettings(t, &a), rapid.SampledFrom([]int64{0, 5000, bigQuota}).Draw(t, "used")
		quota := strings.TrimPrefix(fmt.Sprint(s.quota), fmt.Sprint(noQuota))
		file += fmt.Sprintf("\n%s,tg://proxy?server=h&port=443&secret=dd%s,%v,%s,%s,%d%s", name, s.secret, !s.disabled, s.expires, quota, used, extra)
		if a.exists && used <= a.used {
			a.settings = s
		} else {
			a.create(s, used)
		}
		after[name] = &a
	}
	switch flaw {
	case "dry run":
		path += "&dry_run=true"
	case "bad last row":
		file += "\nzed,auto,true,1405/10/11,,0"
	}
	acknowledged := m.request(flaw == "" || flaw == "dry run", http.MethodPost, path, file)
	if acknowledged && flaw == "" {
		for name, a := range after {
			m.model[name] = a
		}
	}
}

// editFile changes one user of config.py, as a bot would.
func (m *machine) editFile(t *rapid.T) {
	a := m.model[rapid.SampledFrom(fileNames).Draw(t, "name")]
	if a.exists && rapid.Bool().Draw(t, "leaves") {
		a.exists = false
	} else {
		s := m.drawSettings(t, a)
		s.disabled = false // the file cannot say so
		a.list(s)
	}
	m.writeConfigPy()
	if rapid.Bool().Draw(t, "reload") {
		m.reload(t)
	}
}

func (m *machine) writeConfigPy() {
	text := "USERS = {}\nUSER_DATA_QUOTA = {}\nUSER_EXPIRATIONS = {}\n"
	for _, name := range fileNames {
		a := m.model[name]
		if !a.exists {
			continue
		}
		text += fmt.Sprintf("USERS[%q] = %q\n", name, a.secret)
		if a.quota != noQuota {
			text += fmt.Sprintf("USER_DATA_QUOTA[%q] = %d\n", name, a.quota)
		}
		if a.expires != "" {
			text += fmt.Sprintf("USER_EXPIRATIONS[%q] = \"01/01/%.4s\"\n", name, a.expires)
		}
	}
	m.Write("config.py", text)
}
