package webhook

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"mmgate/gateway/api"
)

// Endpoint is one [[webhook]] table. It prints as its host, since the rest of a URL may be a credential.
type Endpoint struct {
	URL    *url.URL
	Key    []byte
	Events []string // the types that it gets; nil for all
}

// Format hides the URL and the key from every verb of package fmt.
func (e Endpoint) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, e.host()) }

// MarshalText hides the URL and the key from logs and JSON.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.host()), nil }

func (e Endpoint) host() string {
	if e.URL == nil {
		return ""
	}
	return e.URL.Host
}

// name is how the endpoint at an index of the config is shown.
func (e Endpoint) name(index int) string { return fmt.Sprintf("%d (%s)", index+1, e.host()) }

// id finds the endpoint's queue again, and keeps its URL off the disk.
func (e Endpoint) id() string {
	sum := sha256.Sum256([]byte(e.URL.String()))
	return hex.EncodeToString(sum[:])
}

func (e Endpoint) wants(eventType string) bool {
	return e.Events == nil || slices.Contains(e.Events, eventType)
}

// Exposed reports whether requests would cross the internet unencrypted.
func (e Endpoint) Exposed() bool {
	if e.URL.Scheme == "https" {
		return false
	}
	if addr, err := netip.ParseAddr(e.URL.Hostname()); err == nil {
		return addr.IsGlobalUnicast() && !addr.IsPrivate()
	}
	return strings.Contains(e.URL.Hostname(), ".")
}

// ParseURL reads a receiver's URL. Its errors never repeat the text.
func ParseURL(text string) (*url.URL, error) {
	const like = `write it like "https://bot.example.org/events"`
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	switch lower := strings.ToLower(text); {
	case !strings.HasPrefix(lower, "https://") && !strings.HasPrefix(lower, "http://"):
		return nil, errors.New("must start with https:// or http://; " + like)
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }):
		return nil, errors.New("has a space or an invisible character in it; remove it, or write a space as %20")
	case err != nil:
		return nil, errors.New("is not a URL; " + like + ", and percent-encode a password's special characters")
	case u.Hostname() == "":
		return nil, errors.New("names no host; " + like)
	case u.Fragment != "":
		return nil, errors.New("has a #, after which nothing would be sent; remove that part, or write %23")
	case u.User == nil && u.Port() != "" && strings.Contains(u.Path+u.RawQuery, "@") && !strings.ContainsAny(u.Hostname(), ".:") && u.Hostname() != "localhost":
		// In http://bot:12/34@example.org the login would be taken for the host, and shown as that.
		return nil, errors.New("seems to have a / or a ? in its password; percent-encode it, or write an @ after the host as %40")
	}
	if port := u.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, errors.New("has a port outside 1 to 65535")
		}
	}
	return u, nil
}

// HowToMakeASecret ends the errors about a secret.
const HowToMakeASecret = "make one with `echo whsec_$(openssl rand -base64 32)`"

// ParseSecret reads a secret as Standard Webhooks writes it. Its errors never repeat the text.
func ParseSecret(text string) ([]byte, error) {
	const shortest, longest = 24, 64
	encoded, prefixed := strings.CutPrefix(strings.TrimSpace(text), "whsec_")
	key, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case !prefixed:
		return nil, errors.New("must start with whsec_; " + HowToMakeASecret)
	case err != nil:
		return nil, errors.New("must be base64 after whsec_, with any = at its end; " + HowToMakeASecret)
	case len(key) < shortest || len(key) > longest:
		return nil, fmt.Errorf("holds %d bytes, and must hold %d to %d; %s", len(key), shortest, longest, HowToMakeASecret)
	}
	return key, nil
}

var eventTypes = []string{
	api.EventQuotaLow, api.EventQuotaSpent, api.EventExpiring, api.EventExpired, api.EventLinkShared,
	api.EventBackendDown, api.EventBackendUp, api.EventEgressDown, api.EventEgressUp, api.EventTagOff, api.EventTagOn,
	api.EventBlockStarted, api.EventBlockEnded, api.EventStoreFailing, api.EventStoreOK, api.EventCertificateFailing, api.EventCertificateOK,
}

// ParseEvents returns the types that a name such as "user.expired" or "user.*" stands for.
func ParseEvents(name string) (types []string, _ error) {
	group, isGroup := strings.CutSuffix(name, ".*")
	for _, t := range eventTypes {
		if t == name || isGroup && strings.HasPrefix(t, group+".") {
			types = append(types, t)
		}
	}
	if types == nil {
		return nil, fmt.Errorf(`%.40q is no type of event; use a group such as "user.*", or some of %s`, name, strings.Join(eventTypes, ", "))
	}
	return types, nil
}
