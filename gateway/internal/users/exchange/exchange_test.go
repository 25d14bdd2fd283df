package exchange

import (
	"bytes"
	"encoding/csv"
	"flag"
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/text/encoding/charmap"
	textunicode "golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

const hexA, hexB = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210"

type user = record.User

var tehran = time.FixedZone("", 3*3600+1800)

func read(text string, o Options) ([]Entry, []string, error) {
	o.Location = tehran
	return Read([]byte(strings.NewReplacer("$A", hexA, "$B", hexB).Replace(text)), o)
}

func secret(t *testing.T, text string) mtproto.Secret {
	s, err := mtproto.ParseSecret(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEveryShapeOfFileGivesTheSameUsers(t *testing.T) {
	const plain = "name,secret,quota\nЮля,$A,5000\nbob,$B,\n"
	utf16, _ := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().
		String("name\tsecret\tquota\r\nЮля\t" + hexA + "\t5000\r\nbob\t" + hexB + "\t\r\n")
	for name, text := range map[string]string{
		"plain":            plain,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"Unicode Text":     utf16,
		"semicolons":       "sep=;\n" + strings.ReplaceAll(plain, ",", ";"),
		"title and totals": "Customers \"2030\",,\n,,\n" + plain + ",,\n# checked\nTotal,,5000\n",
		"padded":           ",Quota (KB) , User Name, SECRET,Notes,\n,5, Юля ,dd$A,,\n,-, \"bob\",'$B,,",
		"two pasted":       plain + plain,
		"links":            "user,key,quota\nЮля,tg://proxy?server=h&port=1&secret=ee$A6162,5kB\nbob,\"=\"\"$B\"\"\",\n",
		"JSON":             `[{"name": "Юля", "secret": "$A", "quota": 5e3}, {"name": "bob", "secret": "$B", "quota": null}]`,
		"JSON lines":       "{\"name\": \"Юля\", \"secret\": \"$A\", \"quota\": \"5 KB\"}\n{\"name\": \"bob\", \"secret\": \"$B\"}\n",
		"JSON with spaces": `[{"name": " Юля ", "secret": " $A", "quota": "5kB "}, {"name": "bob", "secret": "$B"}]`,
		"JSON map":         `{"users": {"Юля": {"secret": "$A", "quota": 5000}, "bob": "$B"}}`,
		"API answer": `{"ok": true, "data": [{"username": "Юля", "secret": "$A", "data_quota_bytes": 5000, "links": {}},
			{"username": "bob", "secret": "$B"}]}`,
	} {
		got, _, err := read(text, Options{})
		if err != nil || len(got) != 2 ||
			got[0].User != (user{Name: "Юля", Secret: secret(t, hexA), Quota: record.LimitOf(5000)}) ||
			got[1].User != (user{Name: "bob", Secret: secret(t, hexB)}) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestListsOfNamesAndSecrets(t *testing.T) {
	for _, text := range []string{"user,$A\nbob,$B\n", `{"user": "$A", "bob": "$B"}`} {
		got, _, err := read(text, Options{})
		if err != nil || len(got) != 2 || got[0].User != (user{Name: "user", Secret: secret(t, hexA)}) {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestValues(t *testing.T) {
	day := time.Date(2030, 12, 31, 0, 0, 0, 0, tehran).Unix()
	for _, c := range []struct {
		heading string
		want    user
		texts   []string
	}{
		{"quota", user{Quota: record.LimitOf(1_500_000)}, []string{"1500000", "1,500,000", "1.500.000", "1 500 000", "1\u202f500\u202f000",
			"1'500'000", "15,00,000", "1,500,000.00", "1.500.000,00", "1.5MB", "1,5 mb", "1.5E+06", "1,50E+06", "1500k"}},
		{"quota", user{Quota: record.LimitOf(3 << 29)}, []string{"1.5GiB"}},
		{"quota", user{}, []string{"", "-", "Unlimited"}},
		{"conns", user{MaxConns: record.LimitOf(1234)}, []string{"1234.0", "1,234", "1.234"}},
		{"conns", user{MaxConns: record.LimitOf(0)}, []string{"0"}},
		{"rate up", user{RateUp: 1_000_000}, []string{"8000000", "8Mbit", "8 Mbps", "8 Mbit/s", "1MB/s"}},
		{"Rate down, Mbit/s", user{RateDown: 1_000_000}, []string{"8"}},
		{"enabled", user{Disabled: true}, []string{"FALSE", "no", "0", "ЛОЖЬ"}},
		{"disabled", user{Disabled: true}, []string{"TRUE", "disabled"}},
		{"period", user{Period: record.Monthly}, []string{"Monthly"}},
		{"expires", user{Expires: day}, []string{"2030-12-31", "2030/12/31", "31.12.2030", "31/12/2030", "12/31/30", "31-Dec-30",
			"Dec 31, 2030", "20301231", "47848", "2030-12-31 00:00:00", "12/31/2030 12:00 AM", "2030-12-30T20:30:00.000Z",
			"2030-12-30 20:30 UTC", "1924893000", "1924893000000"}},
		{"expires", user{Expires: day + 12*3600}, []string{"47848,5", "31.12.2030 12:00"}},
		{"Rate down (MB/s)", user{RateDown: 1_000_000}, []string{"1", "8Mbit"}},
		{"RATE_LIMIT_UP_BPS", user{RateUp: 100}, []string{"800"}},
		{"quota, bytes", user{Quota: record.LimitOf(50)}, []string{"50"}},
		{"disabled", user{}, []string{"active", "no"}},
		{"Domain", user{Domain: "cdn.example.org"}, []string{"cdn.example.org", " CDN.Example.org. "}},
		{"SNI", user{Domain: "xn--e1afmkfd.xn--p1ai"}, []string{"пример.рф"}},
		{"Comment", user{Note: "+7 900"}, []string{"+7 900", "'+7 900"}},
	} {
		c.want.Name = "u"
		for _, text := range c.texts {
			got, _, err := read("name;"+c.heading+"\nu;"+text, Options{})
			if err != nil || got[0].User != c.want {
				t.Errorf("%s %q: %+v, %v", c.heading, text, got, err)
			}
		}
	}
}

func TestOrderOfDayAndMonth(t *testing.T) {
	for _, c := range []struct {
		rows, option string
		want         time.Month
	}{
		{"a,01/02/2030\nb,13/02/2030", "", time.February},
		{"a,01/02/2030\nb,02/13/2030", "", time.January},
		{"a,01.02.2030", "", time.February},
		{"a,01/02/2030", "dmy", time.February},
		{"a,01/02/2030", "mdy", time.January},
	} {
		got, _, err := read("name,expires\n"+c.rows, Options{Dates: c.option})
		if err != nil || time.Unix(got[0].User.Expires, 0).In(tehran).Month() != c.want {
			t.Errorf("%+v: %+v, %v", c, got, err)
		}
	}
}

func TestBadFilesNameTheLineAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		" \n":              "empty",
		"```json\n[]\n```": "Markdown fence",
		`[{"x": "` + strings.Repeat("x", maxUserSize) + `"}]`: "one user takes more",
		"PK\x03\x04":                 "save the sheet as CSV",
		"a,b,c\n1,2,3":               "no header",
		"name\n\xde\xeb\xff":         "line 2: not UTF-8",
		"name,expires\na,01/02/2030": "line 2: the date \"01/02/2030\" could start",
		"name,expires\na,01/02/2030\nb,13/1/2030\nc,1/13/2030":        "--dates dmy",
		"name,expires\na,31/02/2030":                                  "not a date",
		"name,expires\na,#####":                                       "not a date",
		"name,expires\na,$A":                                          "[secret]",
		"name,expires,conns\na,1/2/2030,x":                            "line 2: max_tcp_conns",
		"name;quota\na;1,500 GB":                                      "thousands or a fraction",
		"name;conns\na;2.000":                                         "thousands or a fraction",
		"name;conns\na;2.5":                                           "not understood",
		"name;quota\na;-1":                                            "not understood",
		"name;quota\na;1.2.3":                                         "not understood",
		"name;quota\na;#N/A":                                          "not understood",
		"name;quota\na;1e30":                                          "too large",
		"name,quota\na,1,5GB":                                         "3 values under 2 headings",
		"name,secret\na,1.23457E+31":                                  "format the column as text",
		"name,secret\na,12345678901234500000000000000000":             "format the column as text",
		"name,secret\na,$A0":                                          "32 hex digits",
		"name,secret\na,$A\na,$B":                                     "line 3: user \"a\" is on line 2",
		"name,secret\na,$A\nb,$A":                                     "has the secret of line 2",
		"name,secret\na,$A\nAsk me first,":                            "line 3: only a name",
		"name,secret\n,$A":                                            "name is empty",
		"name,secret\n\"a,$A\nb,$B":                                   "line 2: a quote",
		"name,quotta\na,5":                                            `"quotta" is not understood`,
		"name,total_gb\na,\nb,50":                                     `line 3: the column "total_gb" is not understood`,
		"name,status\na,banned":                                       `"status" is not understood`,
		"name,,quota\na,5,":                                           `"column 2" is not understood`,
		"name,rate up (MBps)\na,5":                                    "not understood",
		`[{"name": "a", "limits": {"quota": 5}}]`:                     `"limits" is not understood`,
		`{"users": {"a": "$A"}, "quotas": {"a": 5}}`:                  `"quotas", beside the users`,
		`{"a": {"name": "b"}}`:                                        "given twice",
		`[{"username": "a", "in_runtime": true, "max_tcp_conns": 0}]`: "0 is no limit to some",
		"name,quota\na,50":                                            "has no unit",
		"name,rate up\na,10":                                          "has no unit",
		"name,rate up\na,10M":                                         "bits or bytes",
		"name,rate_limit_up_bps\na,10MBps":                            "bits or bytes",
		"name,quota (GB)\na,1073741824":                               "too large for the heading's unit",
		"name,quota\na,1.07374E+11":                                   "has rounded",
		"name,quota\n7.90012E+11,1GB":                                 "dropped digits",
		"name,secret,quota\na,$A":                                     "only 2 of 3",
		"name,secret\n# a,$A":                                         "begins with #",
		"a,$A,1GB\nname,secret,quota\nb,$B,":                          "line 1: this row looks like part of a table",
		"name,quota\na,1GB\nname,quota,ips\nb,,1":                     "line 1: this row looks like part of a table",
		"name,secret\na,'00000000000000000000000000000000":            "all zeros",
		"name,secret,link\na,$A,tg://proxy?secret=$B":                 "two different secrets",
		"name,password\na,hunter2":                                    "32 hex digits",
		"name,expires\na,1405/10/11":                                  "Jalali",
		"name,expires\na,31/02/1405":                                  "Jalali",
		"name,expires\na,14051011":                                    "Jalali",
		"name,expiration_rfc3339\na,1405-10-11T00:00:00Z":             "Jalali",
		"name,expires\na,1970-01-01":                                  "not plausible",
		"name,expires\na,10000":                                       "not plausible",
		"name,expires\na,9999999999":                                  "not plausible",
		"name\n" + strings.Repeat("a\n", 2*maxUsers):                  "import it in parts",
		"name,user\na,b":                                              "both give username",
		"name,conns\n" + strings.Repeat("a,x\n", 25):                  "and 5 more errors",
		"name\n" + strings.Repeat(",", maxLineLen+1):                  "longer than",
		"[\n{\"name\": \"a\"},\n]":                                    "line 3: not JSON",
		"[{\"name\": \"a\",\n\"secret\": \"$A":                        "line 2: not JSON",
		"[{\"name\": \"a\"},\n{\"name\": \"b\",\n\"ips\": {}}]":       "line 3: max_unique_ips must be a single value",
		`[{"name": "a", "ips": 1, "ips": 2}]`:                         "given twice",
		`["a"]`:                                                       "not a user",
		strings.Repeat("[", 100_000):                                  "not JSON",
	} {
		got, _, err := read(text, Options{})
		if got != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), hexA) {
			t.Errorf("%.60q: %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"name,quota\na,0":              "blocks the user",
		"name,quota\na,1GB\nTotal,1GB": "row of totals",
	} {
		if _, warnings, err := read(text, Options{}); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%q: %q, %v", text, warnings, err)
		}
	}
}

func TestNamedEncoding(t *testing.T) {
	text, _ := charmap.Windows1251.NewEncoder().String("name\nЮля\n")
	if got, _, err := read(text, Options{Encoding: "cp1251"}); err != nil || got[0].User.Name != "Юля" {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestApplyChangesOnlyWhatTheFileGives(t *testing.T) {
	old := user{Name: "a", Secret: secret(t, hexA), Disabled: true, Quota: record.LimitOf(9), MaxConns: record.LimitOf(2), RateUp: 7}
	got, _, err := read("name,secret,enabled,quota,conns\na,auto,,,4", Options{})
	want := old
	want.Quota, want.MaxConns = record.Limit{}, record.LimitOf(4)
	if err != nil || got[0].HasSecret() || got[0].Apply(old) != want {
		t.Errorf("%+v, %v", got, err)
	}
}

func drawUser(t *rapid.T) user {
	pieces := strings.Split("=|+|-|@|'|\"|,|;|\t|\n|\r| |\u00a0|\x1b[2J|\x00|\u0085|\u202e|\ufeff|#|_x0041_|_x0041|_|007|1e5|Я|total|username|1.5|/|May|TRUE|"+hexA, "|")
	text := func(label string, least int) string {
		return strings.Join(rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(pieces), rapid.StringN(1, 3, -1)), least, 5).Draw(t, label), "")
	}
	limit := func() record.Limit {
		if rapid.Bool().Draw(t, "unlimited") {
			return record.Limit{}
		}
		return record.LimitOf(rapid.Int64Min(0).Draw(t, "limit"))
	}
	return user{
		Name:     text("name", 1),
		Note:     text("note", 0),
		Domain:   rapid.SampledFrom([]string{"", "cdn-west12.example.org", "-1.example", "xn--e1afmkfd.xn--p1ai"}).Draw(t, "domain"),
		Secret:   mtproto.Secret(append([]byte{0x12}, rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0, 0x12, 0x1e, 0xdd, 0xee}), 15, 15).Draw(t, "secret")...)),
		AdTag:    record.AdTag{15: rapid.Byte().Draw(t, "tag")},
		Disabled: rapid.Bool().Draw(t, "disabled"),
		Period:   record.Period(rapid.IntRange(0, 2).Draw(t, "period")),
		Expires:  rapid.Int64Range(0, 253402300799).Draw(t, "expires"),
		RateUp:   rapid.Int64Range(0, maxRate).Draw(t, "rate"),
		MaxConns: limit(), MaxAddrs: limit(), Quota: limit(),
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		u := drawUser(t)
		u.Disabled = u.Disabled || allowsNobody(&u) // which is how such a user is shown
		want := Entry{User: u, Used: rapid.Int64Min(0).Draw(t, "used"), LastReset: u.Period.Start(time.Unix(1.9e9, 0))}
		for _, write := range []func(io.Writer, []Entry) error{WriteCSV, WriteJSON} {
			var file bytes.Buffer
			if err := write(&file, []Entry{want}); err != nil {
				t.Fatal(err)
			}
			text := file.String()
			if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
				t.Fatalf("a control character in %q", text)
			}
			got, _, err := Read(file.Bytes(), Options{})
			if err != nil || len(got) != 1 || got[0].Apply(user{Disabled: true, RateDown: 1, Note: "old", Domain: "old.example"}) != u ||
				got[0].Used != want.Used || got[0].LastReset != want.LastReset {
				t.Fatalf("%q came back as %+v, %v", text, got, err)
			}
		}
	})
}

func TestFormulasStayTextUnderAnySeparator(t *testing.T) {
	var entries []Entry
	for _, name := range []string{"=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1+1", "a\t@b", "a\n=1"} {
		entries = append(entries, Entry{User: user{Name: name, Note: name}})
	}
	var file strings.Builder
	if err := WriteCSV(&file, entries); err != nil {
		t.Fatal(err)
	}
	for _, comma := range ",;\t" {
		r := csv.NewReader(strings.NewReader(file.String()))
		r.Comma, r.LazyQuotes, r.FieldsPerRecord = comma, true, -1
		rows, err := r.ReadAll()
		if err != nil || len(rows) <= len(entries) {
			t.Fatalf("%d rows, %v", len(rows), err)
		}
		for _, row := range rows {
			for _, cell := range row {
				if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
					t.Errorf("with %q between cells, %q is a formula", comma, cell)
				}
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("Title\nname;secret;quota;expires\n'=a;" + hexA + ";1,5 GB;01/02/2030\nb;auto;;31/12/30 1:00 PM\n")
	f.Add(`{"data": [{"username": "a", "secret": "` + hexA + `", "rate_limit_up_bps": 1e6, "links": {}}]}`)
	f.Add(`{"a": "` + hexA + `", "b": {"enabled": false}}`)
	f.Fuzz(func(t *testing.T, text string) {
		entries, _, _ := Read([]byte(text), Options{})
		names := map[string]bool{}
		for _, e := range entries {
			if err := e.User.Validate(); err != nil || names[e.User.Name] {
				t.Fatalf("%+v is repeated or invalid: %v", e, err)
			}
			names[e.User.Name] = true
		}
	})
}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can choose another
	os.Exit(m.Run())
}
