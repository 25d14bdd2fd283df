package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode"
)

var udp = strings.Replace(tcp, "tcp", "udp", 1)

// pool adds keys to the pool of tcp, from line 3 on.
func pool(keys string) string { return strings.Replace(tcp, "[[listen]]", keys+"\n[[listen]]", 1) }

func backends(list string) string { return strings.Replace(tcp, `["127.0.0.1:80"]`, list, 1) }

// mistakes are configs with one mistake each, and the line and words that must report it.
var mistakes = []struct {
	text string
	line int
	want string
}{
	{"", 1, "nothing to serve"},
	{tcp + "to = \"p\"", 7, "keep one of the two"},
	{tcp + "[pool.p]", 7, "keep one of the two"},
	{tcp + "access_log = “a.log”", 7, "straight quotes"},
	{tcp + "keepalive =\u00a00", 7, "no-break space"},
	{strings.ReplaceAll(tcp, "\n", "\r"), 1, "bare CR"},
	{tcp + "keepalive = 30s", 7, "not valid TOML"},
	{tcp + "idle_timeuot = \"1s\"", 7, `listen.idle_timeuot: unknown key; did you mean "idle_timeout"?`},
	{tcp + "[metric]", 7, `did you mean "metrics"?`},
	{tcp + "state_dir = \"x\"", 7, "belongs at the top of the file"},
	{tcp + "rekey = \"x\"", 7, `belongs in the table "pool.p"`},
	{tcp + "\"\\u001b[2J\" = 1", 7, `listen."\x1b[2J": unknown key`},
	{"log.levle = \"info\"\n" + tcp, 1, `did you mean "level"?`},
	{"log = \"debug\"\n" + tcp, 1, "write it as [log]"},
	{"state_dir = \"\"\n" + tcp, 1, "is not a path"},
	{"state_dir = \"~/gate\"\n" + tcp, 1, "write the full path"},
	{"loops = -1\n" + tcp, 1, "from 0 to 1024"},
	{"loops = \"2\"\n" + tcp, 1, "without quotes"},
	{tcp + "[[listen]]\nprotocol = \"tcp\"\nto = \"p\"", 7, "has no address"},
	{tcp + "[[listen]]\naddr = 444", 8, "double quotes"},
	{tcp + "[[listen]]\naddr = \":70000\"", 8, "from 1 to 65535"},
	{tcp + "[[listen]]\naddr = \"example.org:1\"", 8, `or ":1" for all`},
	{tcp + "[[listen]]\naddr = \":1\"\nprotocol = \"tcp\"", 7, "has no destination"},
	{tcp + "[[listen]]\naddr = \"0.0.0.0:443\"\nprotocol = \"tcp\"\nto = \"p\"", 8, "overlaps :443 on line 4"},
	{tcp + "[metrics]\nlisten = \"127.0.0.1:443\"", 8, "overlaps"},
	{tcp + "idle_timeout = 30", 7, `write "30s"`},
	{tcp + "idle_timeout = \"-1s\"", 7, "is not a length of time"},
	{tcp + "handshake_timeout = \"0s\"", 7, "at least"},
	{tcp + "rate_up = \"1,5MB\"", 7, "no comma"},
	{tcp + "rate_up = \"10M\"", 7, "bits or bytes"},
	{tcp + "rate_up = \"10Mb\"", 7, "bits or bytes"},
	{tcp + "transparent = \"yes\"", 7, "true or false"},
	{tcp + "proxy_protocol = true", 7, "lists the senders"},
	{tcp + "allow = []", 7, "nobody or everybody"},
	{tcp + "allow = [\n\"10.0.0.0/8\",\n\"10.0.0/8\",\n]", 9, `"10.0.0/8" is not a subnet`},
	{tcp + "allow = \"10.0.0.1\"\ndeny = \"10.0.0.1/32\"", 8, "both allowed and denied"},
	{tcp + "allow_file = \"missing.txt\"", 7, "missing.txt"},
	{tcp + "allowed_destinations = [\"10.0.0.1:22\"]", 7, "list their senders"},
	{tcp + "[listen.sni]\nwww.example.org = \"p\"", 8, "needs quotes"},
	{tcp + "[listen.sni]\n\"a.*.org\" = \"p\"", 8, "is not a server name"},
	{tcp + "[listen.sni]\n\"a.org\" = \"p\"\n\"A.org\" = \"p\"", 9, "twice"},
	{tcp + "[listen.sni]\n\"a.org\" = \"web\"", 8, `there is no pool "web"`},
	{strings.Replace(tcp, `to = "p"`, `to = "telegram"`, 1), 6, "leads to Telegram"},
	{udp + "rate_up = 1", 7, "does not apply to a UDP listener"},
	{udp + "idle_timeout = 0", 7, "ends only by being idle"},
	{backends("[]"), 2, "needs a backend"},
	{backends(`["127.0.0.1"]`), 2, "not an address with a port"},
	{backends(`["0.0.0.0:80"]`), 2, `write "127.0.0.1:80"`},
	{backends(`["127.0.0.256:80"]`), 2, "is not a host name"},
	{backends(`["127.0.0.1:443"]`), 6, "is this listener itself"},
	{backends(`["unix:/run/a.sock"]`), 2, `set source = "proxy-v2"`},
	{backends("[\"a:1\",\n\"A:1\"]"), 3, "listed twice"},
	{backends("[\"a:1\",\n{ addr = \"b:1\", wieght = 2 }]"), 3, `did you mean "weight"?`},
	{backends("[\"a:1\",\n{ weight = 2 }]"), 3, "has no address"},
	{pool(`balance = "least_conn"`), 3, `one of "least-conn", "round-robin"`},
	{pool(`balance = "hash-user"`), 7, `use "hash-ip"`},
	{pool(`rekey = "` + someSecret + `"`), 7, "only for the users of an MTProto listener"},
	{pool(`fallback = "telegram"`), 7, "leads to Telegram"},
	{pool(`fallback = "p"`), 3, "circle (p -> p)"},
	{pool(`fallback = "telegarm"`), 3, `did you mean "telegram"?`},
	{tcp + "[pool.telegram]\nbackends = \"a:1\"", 7, "give the pool another"},
	{"[[listen]]\naddr = \":443\"", 1, "add domain ="},
	{proxy + "modes = []", 5, "nobody could connect"},
	{proxy + "modes = [\"dd\"]", 5, `"secure"`},
	{proxy + "public_host = \"https://example.org\"", 5, "no scheme"},
	{proxy + "[pool.p]\nbackends = \"a:1\"", 1, "has no destination"},
	{proxy + "[admin]\nlisten = \"127.0.0.1:9091\"", 6, "needs a token"},
	{proxy + "[admin]\ntoken = \"<32 hex digits>\"", 6, "the manual's placeholder"},
	{proxy + "[admin]\ntoken = \"Bearer 123456789012345\"", 6, "fewer than 16 characters"},
	{proxy + "[metrics]\ntoken = \"hunter2\"", 6, "fewer than 16 characters"},
	{proxy + "[metrics]\nlisten = \"10.0.0.1:9090\"", 6, "would show users' names"},
	{proxy + "[metrics]\nlisten = \":9090\"", 6, "would show users' names"},
	{proxy + "[verify]\nlisten = \"10.0.0.1:9999\"", 6, "would tell users' names"},
	{tcp + "require_proxy_protocol = true", 7, "list your balancers"},
	{"stun = \"stun.example.org\"\n" + tcp, 1, "is not a STUN server"},
	{proxy + "[telegram.dc]\ntwo = \"192.0.2.1:443\"", 6, "is not a DC's number"},
	{proxy + "[telegram]\npublic_ip = [\"192.0.2.1\", \"192.0.2.2\"]", 6, "two addresses of one family"},

	// Each of these has a secret that must stay out of the message.
	{pool(`rekey = "` + someSecret[1:] + `"`), 3, "has 31 characters"},
	{pool(`rekey = "` + someSecret[1:] + `g"`), 3, "has other characters"},
	{pool(`rekey = "` + someSecret), 3, "not valid TOML"},
	{pool(`rekey = ` + someSecret), 3, "not valid TOML"},
	{pool(`fallback = "` + someSecret + `"`), 3, "there is no pool"},
	{proxy + "[users.secrets]\na = \"dd" + someSecret + `"`, 6, `after "dd"`},
	{proxy + "[users.secrets]\n" + someSecret + ` = "alice"`, 6, "32 hex digits"},
	{proxy + "[users.secrets]\na = \"" + someSecret + "\"\nb = \"" + someSecret + `"`, 7, `same secret as "a"`},
	{proxy + "[telegram]\nsocks5 = \"http://user:swordfish@host:1\"", 6, "is not a SOCKS5 URL"},
	{proxy + "[fleet]\nredis = \"redis://:swordfish%@host\"", 6, "percent-encode"},
	{proxy + "mask = \"user:swordfish@host:1\"", 5, "not an address"},
}

func TestEachMistakeNamesLineAndCure(t *testing.T) {
	for _, m := range mistakes {
		_, err := Parse("test.toml", []byte(m.text))
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, fmt.Sprintf("test.toml:%d: ", m.line)) || !strings.Contains(got, m.want) || strings.Contains(got, "\n") {
			t.Errorf("%s\n got %s\nwant line %d alone, with %s", m.text, got, m.line, m.want)
		}
		if strings.Contains(got, "swordfish") || strings.Contains(got, "445566") {
			t.Errorf("a secret is in %q", got)
		}
	}
}

func TestMistakesComeTogetherInOrderAndBounded(t *testing.T) {
	_, err := Parse("test.toml", []byte("frob = 1\n"+tcp+"keepalive = 1\n"))
	if !regexp.MustCompile(`^test.toml:1: frob: .*\ntest.toml:8: listen.keepalive: .*$`).MatchString(fmt.Sprint(err)) {
		t.Errorf("got %v", err)
	}
	_, err = Parse("test.toml", []byte(tcp+"deny = ["+strings.Repeat("\"x\",\n", 1000)+"]"))
	same(t, "lines", strings.Count(fmt.Sprint(err), "\n"), mostErrors)
}

func FuzzParse(f *testing.F) {
	full, err := os.ReadFile("testdata/full.toml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(strings.Replace(string(full), "allow_file", "# ", 1))
	for _, m := range mistakes {
		f.Add(m.text)
	}
	located := regexp.MustCompile(`^test.toml(:[1-9]\d*: .+|: there are more mistakes.*)$`)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "allow_file") {
			return // it would open whatever file the fuzzer names
		}
		cfg, err := Parse("test.toml", []byte(text))
		if err == nil {
			for _, l := range cfg.Listeners {
				if l.Addr.Port == 0 || l.To != "" && l.To != ToTelegram && len(cfg.Pools[l.To].Backends) == 0 {
					t.Errorf("an unusable listener loaded: %+v", l)
				}
			}
			return
		}
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if !located.MatchString(line) || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("not a printable line with its place: %q", line)
			}
		}
	})
}
