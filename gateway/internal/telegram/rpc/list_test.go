package rpc

import (
	"fmt"
	"strings"
	"testing"
)

const sampleList = `# force_probability 10 10
default 2;
timeout 5000; min_connections 4;
proxy_for 2 149.154.161.144:8888; proxy_for -2 149.154.161.184:8888; # media; not a statement
proxy_for 2
	[2001:67c:4e8:f002::d]:80 ;
proxy_for 2 149.154.161.144:8888;;
proxy 192.0.2.1:1;`

func TestParseList(t *testing.T) {
	const want = "{map[-2:[149.154.161.184:8888] 0:[192.0.2.1:1] 2:[149.154.161.144:8888 [2001:67c:4e8:f002::d]:80]] 2}"
	for _, text := range []string{sampleList, strings.ReplaceAll(sampleList, "\n", "\r\n")} {
		if list, err := ParseList(text); err != nil || fmt.Sprint(list) != want {
			t.Errorf("got %v, %v", list, err)
		}
	}
}

func TestBadListsNameTheirLine(t *testing.T) {
	var many strings.Builder
	for dc := range MaxListDCs + 1 {
		fmt.Fprintf(&many, "proxy_for %d 192.0.2.1:1;\n", dc)
	}
	for text, want := range map[string]string{
		"":                                    "no server",
		"<html>blocked</html>":                "line 1: no \";\"",
		"\nproxy_for 2 192.0.2.1:88":          "line 2: no \";\"",
		"default 2\nproxy_for 2 192.0.2.1:1;": "line 1: expected",
		"timeout 5\nproxy_for 2 192.0.2.1:1;": "line 1: expected",
		"\n\nproxy_for two 192.0.2.1:1;":      "line 3: \"two\"",
		"proxy_for 2 example.org:1;":          "line 1: \"example.org:1\"",
		"proxy_for 2 192.0.2.1:70000;":        "line 1:",
		many.String():                         "line 65: more than",
	} {
		if _, err := ParseList(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzList(f *testing.F) {
	f.Add(sampleList)
	f.Fuzz(func(t *testing.T, text string) {
		list, err := ParseList(text)
		if err != nil {
			return
		}
		again := fmt.Sprintf("default %d;", list.Default)
		for dc, servers := range list.Servers {
			for _, s := range servers {
				again += fmt.Sprintf("proxy_for %d %v;", dc, s)
			}
		}
		if got, err := ParseList(again); err != nil || fmt.Sprint(got) != fmt.Sprint(list) {
			t.Errorf("%v comes back as %v, %v", list, got, err)
		}
	})
}
