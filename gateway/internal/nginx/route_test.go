package nginx

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/sni"
)

// lookUpAsNginx is ngx_stream_map_find with "hostnames", on lines of a key and a value.
func lookUpAsNginx(lines [][2]string, text string) string {
	keys := []string{text, "." + text}
	labels := strings.Split(text, ".")
	for i := 1; i < len(labels); i++ {
		keys = append(keys, "*."+strings.Join(labels[i:], "."), "."+strings.Join(labels[i:], "."))
	}
	for i := len(labels) - 1; i > 0; i-- {
		keys = append(keys, strings.Join(labels[:i], ".")+".*")
	}
	for _, line := range lines {
		if text != "" && strings.HasPrefix(line[0], "~") && regexp.MustCompile(line[0][1:]).MatchString(text) {
			keys = append(keys, line[0])
		}
	}
	for _, key := range append(keys, "default") {
		if i := slices.IndexFunc(lines, func(line [2]string) bool { return line[0] == key }); i >= 0 {
			return lines[i][1]
		}
	}
	return ""
}

// mapKeys are what random maps choose from, for each variable.
var mapKeys = map[string][]string{
	"ssl_preread_server_name":    {"", "a.b.org", "x.org", "*.org", ".b.org", "*.a.b.org", "a.*", "a.b.*", "~^a", "~org$", "~.*", "default"},
	"ssl_preread_alpn_protocols": {"", "h2", "h2,imap", "~imap", "~.*", "default"},
	"ssl_preread_protocol":       {"", "TLSv1.2", "TLSv1.3", "~v1", "default"},
	"remote_addr":                {"10.0.0.1", "10.0.0.2", "default"},
}

// randomMaps returns a chain of maps, from $to0 on, and what they give for the values of their variables.
func randomMaps(random *rand.Rand) (text string, target func(values map[string]string) string) {
	variables := []string{"ssl_preread_server_name", "ssl_preread_alpn_protocols", "ssl_preread_protocol", "remote_addr"}
	random.Shuffle(len(variables), func(i, j int) { variables[i], variables[j] = variables[j], variables[i] })
	variables = variables[:1+random.IntN(len(variables))]
	maps := make([][][2]string, len(variables))
	for i, name := range variables {
		values := []string{"", "a", "b", "c"}
		for later := i + 1; later < len(variables); later++ {
			values = append(values, fmt.Sprint("$to", later), fmt.Sprint("$to", later))
		}
		text += fmt.Sprintf("map $%s $to%d { hostnames;", name, i)
		for _, k := range random.Perm(len(mapKeys[name]))[:random.IntN(len(mapKeys[name])+1)] {
			line := [2]string{mapKeys[name][k], values[random.IntN(len(values))]}
			maps[i], text = append(maps[i], line), text+fmt.Sprintf(" %q %q;", line[0], line[1])
		}
		text += " }\n"
	}
	return text, func(values map[string]string) string {
		to := "$to0"
		for strings.HasPrefix(to, "$") {
			i := to[len(to)-1] - '0'
			to = lookUpAsNginx(maps[i], values[variables[i]])
		}
		return to
	}
}

func everyKindOfClient() (clients []rules.Client) {
	for _, addr := range []string{"10.0.0.1", "10.0.0.2", "10.0.0.3"} {
		ip := netip.MustParseAddr(addr)
		clients = append(clients, rules.Client{Addr: ip, Sends: rules.Other})
		for _, name := range []string{"", "a.b.org", "x.a.b.org", "b.org", "x.org", "a.org", "a.b.net", "a.net", "ab.net", "z.net"} {
			for _, alpn := range [][]string{nil, {"h2"}, {"h2", "imap"}, {"imap", "h2"}, {"z"}} {
				for version := uint16(0x302); version <= 0x304; version++ {
					clients = append(clients, rules.Client{Addr: ip, Sends: rules.TLS, Hello: sni.Hello{Name: name, ALPN: alpn, Version: version}})
				}
			}
		}
	}
	return clients
}

func TestRulesRouteAsChainedMapsDo(t *testing.T) {
	const upstreams = "upstream a { server a:1; } upstream b { server b:1; } upstream c { server c:1; } ssl_preread on;"
	protocols := map[uint16]string{0x302: "TLSv1.1", 0x303: "TLSv1.2", 0x304: "TLSv1.3"}
	random, clients := rand.New(rand.NewPCG(3, 4)), everyKindOfClient()
	for range 120 {
		text, target := randomMaps(random)
		got, err := importText(t, passed(upstreams+text, "1", "$to0"), false)
		if err != nil || len(got.Warnings) > 0 {
			t.Fatalf("%s: %v, %q", text, err, got.Warnings)
		}
		cfg, err := config.Parse("mmgate.toml", got.TOML)
		if err != nil {
			t.Fatal(err)
		}
		table := rules.NewTable(cfg.Listeners[0].AllRules())
		for _, c := range clients {
			to := cfg.Listeners[0].To
			if rule, _ := table.Match(&c); rule != nil {
				to = rule.To
			}
			want := target(map[string]string{
				"ssl_preread_server_name": c.Hello.Name, "ssl_preread_alpn_protocols": strings.Join(c.Hello.ALPN, ","),
				"ssl_preread_protocol": protocols[c.Hello.Version], "remote_addr": c.Addr.String(),
			})
			if to != want {
				t.Fatalf("%+v goes to %q, want %q, with\n%s%s", c, to, want, text, got.TOML)
			}
		}
	}
}
