package mtproto

import (
	"fmt"
	"strings"

	"golang.org/x/net/idna"
)

// hostNames admits underscores, which container runtimes put in names.
var hostNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.VerifyDNSLength(true))

// HostName returns a DNS name as a hello carries it: in lower-case ASCII, without a final dot.
func HostName(text string) (name string, ok bool) {
	name, err := hostNames.ToASCII(strings.TrimSuffix(text, "."))
	return name, err == nil && isHostName(name)
}

func isHostName(name string) bool {
	foreign := func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-_.", r) }
	return !strings.ContainsFunc(name, foreign) && strings.Trim(name, "0123456789.") != ""
}

// CheckDomain reports why a name cannot be the domain of a link. It never quotes the name, which may be a misplaced secret.
func CheckDomain(name string) error {
	switch {
	case !isHostName(name) || !strings.Contains(name, "."):
		return fmt.Errorf("a domain is a host name like %q, with no scheme, port, path or *", "cdn.example.org")
	case len(name) > maxDomainLen:
		return fmt.Errorf("the domain has %d bytes; Telegram's apps take at most %d", len(name), maxDomainLen)
	}
	return nil
}
