package nginx

import (
	"slices"
	"strings"

	"mmgate/gateway/internal/config/draft"
)

// suite is a cipher suite of TLS 1.2 that mmgate has, with the words of ciphers(1) that select it.
type suite struct{ name, words string }

const (
	ecdsa     = "ECDHE EECDH ECDH kECDHE kEECDH aECDSA ECDSA "
	rsa       = "ECDHE EECDH ECDH kECDHE kEECDH aRSA "
	staticRSA = "RSA kRSA aRSA "
	gcm       = "AES AESGCM TLSv1.2 "
	chacha    = "CHACHA20 TLSv1.2"
	cbc       = "AES CBC SHA1 SHA "
)

// defaultSuites are those of a config with no tls_ciphers.
var defaultSuites = []suite{
	{"ECDHE-ECDSA-AES128-GCM-SHA256", ecdsa + gcm + "AES128"},
	{"ECDHE-RSA-AES128-GCM-SHA256", rsa + gcm + "AES128"},
	{"ECDHE-ECDSA-AES256-GCM-SHA384", ecdsa + gcm + "AES256"},
	{"ECDHE-RSA-AES256-GCM-SHA384", rsa + gcm + "AES256"},
	{"ECDHE-ECDSA-CHACHA20-POLY1305", ecdsa + chacha},
	{"ECDHE-RSA-CHACHA20-POLY1305", rsa + chacha},
	{"ECDHE-ECDSA-AES128-SHA", ecdsa + cbc + "AES128 TLSv1 TLSv1.0"},
	{"ECDHE-RSA-AES128-SHA", rsa + cbc + "AES128 TLSv1 TLSv1.0"},
	{"ECDHE-ECDSA-AES256-SHA", ecdsa + cbc + "AES256 TLSv1 TLSv1.0"},
	{"ECDHE-RSA-AES256-SHA", rsa + cbc + "AES256 TLSv1 TLSv1.0"},
}

// weakSuites are left out of the broad words, HIGH, ALL and DEFAULT, as they are of mmgate's default.
var weakSuites = []suite{
	{"ECDHE-ECDSA-AES128-SHA256", ecdsa + "AES CBC AES128 SHA256 TLSv1.2"},
	{"ECDHE-RSA-AES128-SHA256", rsa + "AES CBC AES128 SHA256 TLSv1.2"},
	{"AES128-GCM-SHA256", staticRSA + gcm + "AES128"},
	{"AES256-GCM-SHA384", staticRSA + gcm + "AES256"},
	{"AES128-SHA256", staticRSA + "AES CBC AES128 SHA256 TLSv1.2"},
	{"AES128-SHA", staticRSA + cbc + "AES128 SSLv3"},
	{"AES256-SHA", staticRSA + cbc + "AES256 SSLv3"},
}

// selects reports whether an item such as "ECDHE+AESGCM" selects the suite.
func (s suite) selects(item string) bool {
	words := append(strings.Fields(s.words), s.name, "HIGH", "ALL", "DEFAULT")
	return !slices.ContainsFunc(strings.Split(item, "+"), func(word string) bool { return !slices.Contains(words, word) })
}

// ciphers turns an OpenSSL cipher string into the suites that mmgate has.
func (s *session) ciphers(d *directive) (list settings) {
	if d == nil {
		return nil
	}
	allowed, lacking := selectSuites(d.arg())
	if len(lacking) > 0 {
		s.warn(d, "mmgate lacks %s, so a peer needs one of the others", strings.Join(lacking, ", "))
	}
	isDefault := slices.EqualFunc(allowed, defaultSuites, func(name string, s suite) bool { return name == s.name })
	// With no suite at all, TLS 1.3 may still be spoken. An empty list fails if anything older is allowed.
	onlyTLS13 := slices.Equal(s.one(strings.TrimSuffix(d.name, "ciphers")+"protocols").arguments(), []string{"TLSv1.3"})
	list.addIf(!isDefault && !onlyTLS13, "tls_ciphers", draft.List(allowed), d)
	if len(allowed) == 0 && !onlyTLS13 {
		s.fail(d, "allows no cipher that mmgate has; add one such as ECDHE+AESGCM")
	}
	return list
}

// selectSuites returns the suites that a cipher string allows, and its items that select none of ours.
func selectSuites(expression string) (allowed, lacking []string) {
	suites := slices.Concat(defaultSuites, weakSuites)
	enabled, banned := map[string]bool{}, map[string]bool{}
	for _, item := range strings.FieldsFunc(expression, func(r rune) bool { return strings.ContainsRune(":, ", r) }) {
		item, _, _ = strings.Cut(item, "@") // a security level, or an order
		words, found := strings.TrimLeft(item, "!-+"), false
		broad := words == "HIGH" || words == "ALL" || words == "DEFAULT"
		for i, s := range suites {
			if !s.selects(words) {
				continue
			}
			switch found = true; item[0] {
			case '!':
				banned[s.name] = true
			case '-':
				enabled[s.name] = false
			case '+': // only moves it to the end
			default:
				enabled[s.name] = enabled[s.name] || !broad || i < len(defaultSuites)
			}
		}
		if !found && words == item && item != "" && !idleInNginx(item) {
			lacking = append(lacking, item)
		}
	}
	for _, s := range suites {
		if enabled[s.name] && !banned[s.name] {
			allowed = append(allowed, s.name)
		}
	}
	return allowed, lacking
}

// idleInNginx reports whether an item has no effect there either: the suites of TLS 1.3
// are not set this way, and DHE needs ssl_dhparam, which gets a warning of its own.
func idleInNginx(item string) bool {
	isDHE := func(word string) bool { return slices.Contains([]string{"DHE", "EDH", "DH", "kEDH", "kDHE"}, word) }
	words := strings.FieldsFunc(item, func(r rune) bool { return r == '-' || r == '+' })
	return strings.HasPrefix(item, "TLS_") || strings.HasPrefix(item, "TLS13") || slices.ContainsFunc(words, isDHE)
}
