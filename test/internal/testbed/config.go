package testbed

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// Config is the text of an MTProto gateway on port 443. Each field but To holds lines of TOML, and
// a key that those lines leave out gets a value that suits the bed.
type Config struct {
	Top      string // above the first table
	To       string // the listener's destination; "telegram" if empty
	Listen   string // in the listener's table
	MTProto  string // in [mtproto]; by default every mode is served, and SiteAddr is the mask
	DCs      string // in [telegram.dc]; by default DCAddr is every DC
	Telegram string // in [telegram]
	Tables   string // whole tables
	Users    string // in [users.secrets], which comes last
}

func (c Config) String() string {
	text := fmt.Sprintf("%s\n[[listen]]\naddr = \":443\"\nto = %q\n%s\n", c.Top, cmp.Or(c.To, "telegram"), c.Listen)
	text += table("mtproto", c.MTProto, `modes = ["tls", "secure", "classic"]`, `domain = "`+mt.Domain+`"`,
		`mask = "`+SiteAddr+`"`, `public_host = "`+lab.Edge4+`"`)
	text += table("telegram.dc", cmp.Or(c.DCs, EveryDC(DCAddr)))
	text += table("telegram", c.Telegram, `middle_config = "none.conf"`)
	text += c.Tables + "\n"
	if c.Users != "" {
		text += table("users.secrets", c.Users)
	}
	return text
}

// table writes a table's lines, after those defaults whose key they do not set.
func table(name, lines string, defaults ...string) string {
	text := "[" + name + "]\n"
	for _, line := range defaults {
		key, _, _ := strings.Cut(line, " ")
		if !regexp.MustCompile(`(?m)^\s*` + key + `\s*=`).MatchString(lines) {
			text += line + "\n"
		}
	}
	return text + lines + "\n"
}

// EveryDC returns the lines of [telegram.dc] that put all DCs at one address.
func EveryDC(addr string) (lines string) {
	for _, dc := range []int{1, 2, 3, 4, 5, 203, 10001, 10002, 10003} {
		lines += fmt.Sprintf("%d = [%q]\n", dc, addr)
	}
	return lines
}

// Secrets returns the lines of [users.secrets] that give each name mt.Secret(name).
func Secrets(names ...string) (lines string) {
	for _, name := range names {
		lines += fmt.Sprintf("%s = %q\n", name, mt.Secret(name))
	}
	return lines
}

// Listener returns one more [[listen]] table.
func Listener(port int, protocol, to string) string {
	return fmt.Sprintf("[[listen]]\naddr = \":%d\"\nprotocol = %q\nto = %q\n", port, protocol, to)
}

// Pool returns a pool's table, with more lines of settings.
func Pool(name, settings string, backends ...string) string {
	return fmt.Sprintf("[pool.%s]\nbackends = [\"%s\"]\n%s\n", name, strings.Join(backends, `", "`), settings)
}
