package cli

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestImportIsAllOrNothingAndKeepsWhatTheFileLacks(t *testing.T) {
	o := running(t, "")
	o.add("alice", "--max-conns 4 --quota 1GB")
	o.Write("bad.csv", "name,quota\nbob,1GB\ncarol,lots\n")
	o.fails(1, "user import bad.csv", "lots")
	o.fails(1, "user import missing.csv", "missing.csv")
	o.Write("sheet.csv", "\ufeffName;Quota\r\nalice;2 GB\r\nbob;5GB\r\n")
	o.fails(1, "user import sheet.csv", "overwrite")
	if list := o.run("user ls"); strings.Contains(list, "bob") {
		t.Errorf("a refused import added a user:\n%s", list)
	}
	matches(t, o.run("user import sheet.csv --overwrite"), `^1 added, 1 updated, 0 unchanged`)
	matches(t, o.run("user import sheet.csv"), `^0 added, 0 updated, 2 unchanged`)
	matches(t, o.run("user ls"), `^alice ok 0/4 .* 2.00 GB`, `^bob ok 0 .* 5.00 GB`)
	o.Connect(testbed.Direct, "alice")
}

func TestImportUsesOrRefusesEveryColumn(t *testing.T) {
	o := running(t, "")
	o.Write("panel.csv", "email,uuid,total_gb,phone\nalice,"+mt.Secret("alice")+",50,+7 900\nbob,auto,,\n")
	const mapped = "user import panel.csv --column email=username --column uuid=secret --column total_gb=quota"
	o.fails(1, "user import panel.csv", "--column HEADING=username")
	o.fails(1, "user import panel.csv --column email=username --skip-unknown", `--column "uuid"=secret`)
	o.fails(1, mapped, `--skip-column "phone"`)
	matches(t, o.run(mapped+" --skip-column phone --dry-run"), `^2 added, .* 1 with a new secret`, `nothing has changed`)
	if list := o.run("user ls"); strings.Contains(list, "alice") {
		t.Errorf("a dry run added a user:\n%s", list)
	}
	o.run(mapped + " --column phone=note")
	matches(t, o.run("user export"), `^alice,`+mt.Secret("alice")+`,true,,,,50000000000,.*,'\+7 900$`)
	o.Connect(testbed.Direct, "alice")
}

func TestExportReplacesOnlyAnEarlierExport(t *testing.T) {
	o := stopped(t, "")
	for _, name := range []string{"", "Юля", "bob"} {
		for _, file := range []string{"users.csv", "users.json"} {
			o.run("user export " + file)
		}
		if name != "" {
			o.add(name, "")
		}
	}
	o.run("user export users.csv")
	o.fails(1, "user export mmgate.toml", "not an earlier export")
	o.fails(1, "user export state/users.db", "not an earlier export")
	matches(t, o.run("user import users.csv"), `^0 added, 0 updated, 2 unchanged`)
}

func TestTheBillHasEveryUser(t *testing.T) {
	const users = 60
	o := running(t, "")
	file := "name,secret\n"
	for i := range users {
		file += fmt.Sprintf("Юля %d,%s\n", i, mt.Secret(fmt.Sprint("Юля ", i)))
	}
	o.Cmd("user", "import", o.Write("users.csv", file))
	for i := range users - 1 {
		o.Connect(testbed.Direct, fmt.Sprint("Юля ", i)).Close()
	}
	matches(t, o.run("stats --csv"), fmt.Sprintf(`\A\x{feff}group,.*\n(user,Юля [\d,]+\n){%d}\z`, users))
	if report := parse[struct{ Users []any }](t, o.run("stats --json")); len(report.Users) != users {
		t.Errorf("the JSON has %d users", len(report.Users))
	}
}

func TestHostileNamesStayTextInEveryOutput(t *testing.T) {
	o := running(t, "")
	for _, name := range testbed.HostileNames {
		wantEscaped(t, "user add", o.add(name, "--max-conns 1 --expires 2100-01-01"))
		o.Connect(testbed.Direct, name)
		wantEscaped(t, "user why", o.Cmd("user", "why", "--", name))
	}
	escape := testbed.HostileNames[3]
	wantEscaped(t, "an error", o.Try("user", "add", escape).Output()+o.Try("user", "rm", escape+"?").Output())
	for _, line := range []string{"user ls", "stats"} {
		out := o.run(line)
		wantEscaped(t, line, out)
		matches(t, out, `^Иван Петров `, `^two\\nlines `, `^\\x1b\[2J`)
	}
	for _, line := range []string{"user export", "stats --csv"} {
		wantNoFormula(t, line, o.run(line))
	}

	for _, file := range []string{"users.csv", "users.json"} {
		o.run("user export " + file)
		path := filepath.Join(o.Dir, file)
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is not private: %v, %v", file, info, err)
		}
		other := o.Another(o.Client, testbed.EveryPathConfig(""))
		other.Cmd("user", "import", path)
		var names []string
		for _, u := range parse[[]struct {
			Username string
			MaxConns int `json:"max_tcp_conns"`
			Links    struct{ Classic []string }
		}](t, other.Cmd("user", "ls", "--json")) {
			if strings.HasSuffix(u.Links.Classic[0], mt.Secret(u.Username)) && u.MaxConns == 1 {
				names = append(names, u.Username)
			}
		}
		if want := slices.Sorted(slices.Values(testbed.HostileNames)); !slices.Equal(names, want) {
			t.Errorf("%s brought %q intact, want %q", file, names, want)
		}
	}
	wantEscaped(t, "user rm", o.Cmd(append([]string{"user", "rm", "--"}, testbed.HostileNames...)...))
}

func wantNoFormula(t *testing.T, what, text string) {
	t.Helper()
	records, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, "\ufeff"))).ReadAll()
	lab.Check(t, err)
	if len(records) <= len(testbed.HostileNames) || strings.ContainsAny(text, "\x1b\u009b") {
		t.Errorf("%s lacks rows, or has control characters:\n%q", what, text)
	}
	for _, cell := range slices.Concat(records...) {
		if strings.IndexAny(cell, "=+-@") == 0 {
			t.Errorf("%s has the formula %q", what, cell)
		}
	}
}
