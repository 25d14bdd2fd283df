package pyconfig

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/charmap"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

const hexA, hexB = "0123456789abcdef0123456789abcde0", "fedcba9876543210fedcba9876543210"

var expand = strings.NewReplacer("$A", hexA, "$B", hexB).Replace

func environment(name string) (string, bool) {
	v, ok := map[string]string{"SECRET": hexA, "PORT": " 8443 ", "FLAG": "True"}[name]
	return v, ok
}

func parse(source string) (*File, error) {
	s, err := evaluate("config.py", []byte(expand(source)), environment)
	if err != nil {
		return nil, err
	}
	return s.file()
}

func mustParse(t *testing.T, source string) *File {
	t.Helper()
	f, err := parse(source)
	if err != nil {
		t.Fatalf("%s\n%v", source, err)
	}
	return f
}

// listing is the users as name=secret, in order.
func listing(users []record.User) string {
	var pairs []string
	for _, u := range users {
		pairs = append(pairs, u.Name+"="+u.Secret.Hex())
	}
	return strings.Join(pairs, " ")
}

func TestSampleFile(t *testing.T) {
	const path = "testdata/config.py"
	t.Setenv("WORKER_PORT", "8081")
	f, err := Reader{}.Read(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	if got := listing(f.Users); got != expand("alice=$A Юля=$B bob=00112233445566778899aabbccddeeff") {
		t.Fatal(got)
	}
	want := []record.User{
		{MaxConns: record.LimitOf(8), Quota: record.LimitOf(10 << 30)},
		{Expires: time.Date(2031, time.February, 1, 0, 0, 0, 0, time.Local).Unix()},
		{Quota: record.LimitOf(1_500_000_000)},
	}
	for i, u := range f.Users {
		if want[i].Name, want[i].Secret, want[i].Source = u.Name, u.Secret, path; u != want[i] {
			t.Errorf("got %+v, want %+v", u, want[i])
		}
	}
	if w := f.Worker; w.Port != 8081 || w.Modes != mtproto.TLS || w.MaskHost != "example.org" || len(w.Faults)+len(f.Warnings) > 0 {
		t.Errorf("%+v, warnings %q", w, f.Warnings)
	}
}

func TestShapesOfPublicFiles(t *testing.T) {
	legacy, _ := charmap.Windows1251.NewEncoder().String("# -*- coding: cp1251 -*-\nUSERS = {'Я': '$A', 'b': '$B'}")
	for _, source := range []string{
		`USERS={'Я':'$A',"b":"$B",}`,
		"\ufeff#!/usr/bin/env python3\r\nUSERS = {\r\n\t'Я': '$A', # ключ\r\n\r\n'b': '$B'\r\n}\r\n  ",
		"# \xea\xeb\xfe\xf7\nUSERS = {'Я': '$A', 'b': '$B'}",
		legacy,
		`USERS = {"\u042f": "$A", "b": "$B"}`,
		"USERS = {'old': '$B'}\nUSERS = {'Я': '$B', 'b': '$B', 'Я': '$A'}",
		"USERS: dict = {}; USERS['Я'] = '$A'\nUSERS.update({'x': '$A'}, b='$B')\ndel USERS['x']\nUSERS.pop('y', None)",
		"USERS = ALL = dict(Я='$A')\nALL |= {'b': '$B'}",
		"MINE = {'Я': '$A'}\nUSERS = {**MINE, 'b': \\\n  '$B'.upper()}",
		"from os import environ as env, getenv\nimport json, os.path\nUSERS = {'Я': env['SECRET'], 'b': getenv('NONE') or '$B'}",
		"FORK = [1, ('a', b'x'), {2, 3}, {}]\nprint('hello')\nUSERS = {'Я': '$A', 'b': '$B'}",
	} {
		if got := listing(mustParse(t, source).Users); got != expand("Я=$A b=$B") {
			t.Errorf("%s\ngave %s", source, got)
		}
	}
}

func TestNamesStayAsWritten(t *testing.T) {
	f := mustParse(t, `USERS = {"\ud83d\ude00": "$A", "=a\n\x1b'\"": "$A", 42: "$A"}`+"\nUSER_MAX_TCP_CONNS = {'42': 3}")
	if got := listing(f.Users); got != expand("😀=$A =a\n\x1b'\"=$A 42=$A") || f.Users[2].MaxConns != record.LimitOf(3) {
		t.Errorf("%q, %+v", got, f.Users)
	}
}

func TestRepairedSecretsWarn(t *testing.T) {
	for written, want := range map[string]string{
		hexA[1:]: hexA, "dd$A": hexA, "EE$A": hexA, "ee$A676f6f676c652e636f6d": hexA, "ee$Agoogle.com": hexA,
		" $A ": hexA, "$A00": hexA, "01234567-89ab-cdef-0123-456789abcde0": hexA, "12": strings.Repeat("0", 30) + "12",
	} {
		f := mustParse(t, "\nUSERS = {'Юля': '"+written+"'}")
		if listing(f.Users) != "Юля="+want || len(f.Warnings) != 1 ||
			!strings.HasPrefix(f.Warnings[0], `config.py:2: user "Юля"`) || strings.Contains(f.Warnings[0], hexA[2:]) {
			t.Errorf("%s gave %s, %q", written, listing(f.Users), f.Warnings)
		}
	}
}

func TestOneBadValueRefusesOneUser(t *testing.T) {
	var good strings.Builder
	for i := range 2500 {
		fmt.Fprintf(&good, "'u%d': '%032x', ", i, i+2)
	}
	t.Parallel()
	for _, change := range []string{
		"USERS['bad'] = None", "USERS['bad'] = 12345678901234567890123456789012", "USERS['bad'] = ''", "USERS['bad'] = 'SECRET_HERE'",
		"USER_DATA_QUOTA = {'bad': '10GB'}", "USER_DATA_QUOTA = {'bad': None}", "USER_DATA_QUOTA = {'bad': float('nan')}",
		"USER_MAX_TCP_CONNS = {'bad': False}", "USER_MAX_TCP_CONNS = {'bad': [2]}",
		"USER_EXPIRATIONS = {'bad': '12/31/2030'}", "USER_EXPIRATIONS = {'bad': 1/2/2030}", "USER_EXPIRATIONS = {'bad': ''}",
		"USERS['bad'] = '0' * 32", "USERS['bad'] = '0' * 31 + '1'", "USERS['bad'] = '1'", "USERS['bad'] = 'dd' + '0123456789ABCDEF' * 2",
		"USER_EXPIRATIONS = {'bad': '11/10/1405'}", "USER_EXPIRATIONS = {'bad': '1/1/2573'}", "USER_EXPIRATIONS = {'bad': '1/1/0030'}",
		"USER_DATA_QUOTA = {'Bad': 5}", "USER_EXPIRATIONS = {'bad ': '1/1/2030'}",
		`USERS['bad\ud800'] = USERS.pop('bad')`, "USERS['bad' * 100] = USERS.pop('bad')",
	} {
		f := mustParse(t, "USERS = {'bad': '$A', "+good.String()+"}\n"+change)
		if len(f.Users) != 2500 || f.Users[0].Name != "u0" || len(f.Refused) != 1 || !slices.Equal(f.Warnings, f.Refused) ||
			!strings.HasPrefix(f.Refused[0], `config.py:2: user "bad`) {
			t.Errorf("%s: %d users, %q", change, len(f.Users), f.Warnings)
		}
	}
}

func TestLimitsAtTheEnds(t *testing.T) {
	f := mustParse(t, `USERS = {"zero": "$A", "minus": "$A", "huge": "$A"}
USER_DATA_QUOTA = {"zero": 0, "minus": -1, "huge": 10**30, "stranger": "x"}
USER_EXPIRATIONS = {"huge": "1/1/1970"}`)
	if f.Users[0].Quota != record.LimitOf(0) || f.Users[1].Quota != record.LimitOf(0) ||
		f.Users[2].Quota != record.LimitOf(math.MaxInt64) || !f.Users[2].Expired(time.Now()) {
		t.Errorf("%+v", f.Users)
	}
	if len(f.Warnings) != 2 || !strings.Contains(f.Warnings[0], "blocks the user") {
		t.Errorf("%q", f.Warnings)
	}
}

func TestExpiryYears(t *testing.T) {
	f := mustParse(t, `USERS = {"never": "$A", "jalali": "$B", "yearFirst": "$B"}
USER_EXPIRATIONS = {"never": "31/12/9999", "jalali": "31/6/1405", "yearFirst": "1405/10/11"}`)
	if len(f.Users) != 1 || f.Users[0].Expired(time.Now()) || strings.Count(strings.Join(f.Refused, ""), "Solar Hijri") != 2 {
		t.Errorf("%+v, %q", f.Users, f.Refused)
	}
}

// The first line would stop the parser, so the size is judged before anything is parsed or run.
func TestAFileWithTooManyValuesIsRefusedUnparsed(t *testing.T) {
	path := writeConfig(t, "?\nX = ["+strings.Repeat("1,", maxTokens/2+1)+"]")
	if _, err := (Reader{Python: "/nonexistent"}).Read(t.Context(), path); err == nil || !strings.Contains(err.Error(), "split the users") {
		t.Error(err)
	}
}

func TestWorkerSettings(t *testing.T) {
	defaults := Worker{Port: 3256, ListenIPv4: "0.0.0.0", ListenIPv6: "::", Modes: mtproto.AllModes,
		TLSDomain: "www.google.com", Mask: true, MaskHost: "www.google.com", MaskPort: 443, FastMode: true}
	tag, _ := record.ParseAdTag(hexA)
	for source, change := range map[string]func(*Worker){
		"AD_TAG = None; MY_DOMAIN = False":                           func(*Worker) {},
		"import os; PORT = int(os.getenv('PORT', 1))":                func(w *Worker) { w.Port = 8443 },
		"import os; MASK = os.environ.get('FLAG').lower() != 'true'": func(w *Worker) { w.Mask = false },
		"MODES = {'secure': true}":                                   func(w *Worker) { w.Modes = mtproto.Secure },
		"SECURE_ONLY = True":                                         func(w *Worker) { w.Modes = mtproto.Secure | mtproto.TLS },
		"SECURE_ONLY = False; MODES = {}":                            func(w *Worker) { w.Modes = mtproto.Classic },
		"MODES = {'tls': False}":                                     func(w *Worker) { w.Modes = mtproto.TLS },
		"IGNORE_TIME_SKEW = 1":                                       func(w *Worker) { w.IgnoreTimeSkew = true },
		"TLS_ONLY = 1":                                               func(w *Worker) { w.Modes = mtproto.TLS },
		"TLS_DOMAIN = 'a.example'":                                   func(w *Worker) { w.TLSDomain, w.MaskHost = "a.example", "a.example" },
		"AD_TAG = '$A'; LISTEN_ADDR_IPV6 = None":                     func(w *Worker) { w.AdTag, w.UseMiddleProxy, w.ListenIPv6 = tag, true, "" },
		"SOCKS5_HOST = '::1'; SOCKS5_PORT = '1080'; SOCKS5_USER = 'u'; SOCKS5_PASS = 'p@ '": func(w *Worker) { w.SOCKS5 = "socks5://u:p%40%20@[::1]:1080" },
		"PORT = 70000": func(w *Worker) { w.Faults = []string{"config.py:2: PORT is ignored; write a number from 1 to 65535"} },
	} {
		want := defaults
		change(&want)
		if got := mustParse(t, "USERS = {}\n"+source).Worker; !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %+v\nwant %+v", source, got, want)
		}
	}
}

func TestProgramsAreRefusedWithTheirLine(t *testing.T) {
	for _, line := range []string{
		"for line in open('users.txt'):\n    USERS[line] = line", "with open('u') as f:\n  pass", "if True:\n  USERS = {}",
		"try:\n  pass\nexcept: pass", "def f():\n  pass", "import json; USERS = json.load(open('u'))", "exec('x')",
		"USERS = {k: k for k in 'ab'}", "X = [k for k in 'ab']", "from local import *", "from local import USERS",
		"import local; USERS = local.USERS", "USERS.clear()", "X = f'{USERS}'", "X = 'a%d' % 1", "X = lambda: 1",
		"__import__('os').system('true')", "A, B = 1, 2", "X = 'abc'[1:]",
	} {
		_, err := parse("USERS = {'a': '$A'}\n\n" + line)
		if !errors.Is(err, ErrProgram) || !strings.HasPrefix(err.Error(), "config.py:3: ") || !strings.Contains(err.Error(), `python = "`) {
			t.Errorf("%s\n%v", line, err)
		}
	}
}

func TestBrokenFilesNameTheLine(t *testing.T) {
	for source, want := range map[string]string{
		"":                                         ":1: USERS is not assigned",
		"PORT = 1\nUSERS = ['a']":                  ":2: USERS is a list",
		"USERS = {}\nUSER_DATA_QUOTA = 5":          ":2: USER_DATA_QUOTA is a number",
		"USERS = {}\nUSER_EXPIRATION = {'a': 1}":   ":2: USER_EXPIRATION is not a setting",
		"USERS = {}\nuser_data_quota = {'a': 1}":   ":2: user_data_quota is not a setting",
		"USERS = {}\nUSER_DATA":                    ":2: the line assigns nothing",
		"\nUSERS = {\n'a': '$A',\n":                ":2: this { is still open",
		"USERS = {\n'a': '$A'\n'b': '$B'}":         ":3: expected a comma or }",
		"USERS = {\n'a': $B}":                      ":2: [secret] has no value",
		"USERS = {\n'a': $A}":                      ":2: not a number",
		"USERS = {\n'a': '$A,\n}":                  ":2: a string has no closing quote",
		"USERS = {“a”: '$A'}":                      ":1: '“' is a typographic quote",
		"USERS = {}\n PORT = 1":                    ":2: the line is indented",
		"USERS = {}\n\x00\x00":                     ":2: a zero byte",
		"USERS = {}}":                              ":1: this } closes nothing",
		"USERS = {'\\x4': 1}":                      ":1: a string has a broken escape",
		"USERS = {'\\u":                            ":1: the file ends inside a string",
		"USERS = {'\\u': 1}":                       ":1: a string has a broken escape",
		"import os\nX = os.environ['UNSET']":       `:2: the variable "UNSET"`,
		"X = " + strings.Repeat("[", 10_000):       ":1: nested more than 50",
		"X = " + strings.Repeat("-", 10_000):       ":1: nested more than 50",
		"X = " + strings.Repeat("not ", 10_000):    ":1: nested more than 50",
		"X = ''" + strings.Repeat(".upper()", 99):  ":1: nested more than 50",
		"X = 'x' * 10**12":                         ":1: the file computes more than",
		"X = 'x'" + strings.Repeat("; X += X", 40): ":1: the file computes more than",
	} {
		_, err := parse(source)
		if err == nil || errors.Is(err, ErrProgram) || !strings.HasPrefix(err.Error(), "config.py"+want) ||
			strings.Contains(err.Error(), hexA) || strings.Contains(err.Error(), hexB) {
			t.Errorf("%.60q: %v, want %s", source, err, want)
		}
	}
}

func TestAFileCutAnywhereGivesAllUsersOrAnError(t *testing.T) {
	source := expand("PORT = 443\nUSERS = {\n  'a': '$A',\n  \"b\": \"$B\"\n}")
	for cut := range len(source) {
		if f, err := parse(source[:cut]); err == nil {
			t.Errorf("%q gave %s", source[:cut], listing(f.Users))
		}
	}
}

func TestOnlyRegularFilesOfABoundedSizeAreRead(t *testing.T) {
	dir := t.TempDir()
	fifo, large := filepath.Join(dir, "fifo"), filepath.Join(dir, "large")
	if err := errors.Join(syscall.Mkfifo(fifo, 0o600), os.WriteFile(large, nil, 0o600), os.Truncate(large, maxFileSize+1)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "not a regular", fifo: "not a regular", large: "larger than", large + "2": "no such file"} {
		if _, err := (Reader{}).Read(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	sample, err := os.ReadFile("testdata/config.py")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(sample))
	for _, source := range generate(20) {
		f.Add(source + "USERS = D")
	}
	f.Fuzz(func(t *testing.T, source string) {
		file, err := parse(source)
		if err != nil && !strings.HasPrefix(err.Error(), "config.py:") {
			t.Fatalf("no place in %q", err)
		}
		if err == nil && slices.ContainsFunc(file.Users, func(u record.User) bool { return u.Validate() != nil }) {
			t.Fatalf("an invalid user in %+v", file.Users)
		}
	})
}

func BenchmarkParse100000Users(b *testing.B) {
	var source strings.Builder
	source.WriteString("USERS = {\n")
	for i := range 100_000 {
		fmt.Fprintf(&source, "    \"user_%d\": \"%032x\",\n", i, i+2)
	}
	source.WriteString("}\n")
	for b.Loop() {
		if _, err := parse(source.String()); err != nil {
			b.Fatal(err)
		}
	}
}
