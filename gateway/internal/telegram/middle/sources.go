package middle

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mmgate/gateway/internal/telegram/rpc"
)

// A kind is one of the three documents that Telegram publishes for proxies.
type kind int

const (
	list4 kind = iota
	list6
	secret
	kinds
)

var about = [kinds]struct{ name, url, cache string }{
	list4:  {"server list", "https://core.telegram.org/getProxyConfig", "middle-list.conf"},
	list6:  {"IPv6 server list", "https://core.telegram.org/getProxyConfigV6", "middle-list-v6.conf"},
	secret: {"proxy secret", "https://core.telegram.org/getProxySecret", "middle-secret"},
}

// source returns where a document comes from, or "" if it is not used.
// Telegram's IPv6 list is not mixed with an operator's own list.
func (o *Options) source(k kind) string {
	if k == list6 && o.List != "" && o.List != about[list4].url {
		return o.ListV6
	}
	return cmp.Or([kinds]string{o.List, o.ListV6, o.Secret}[k], about[k].url)
}

// A document is a valid list or secret.
type document struct {
	raw  []byte
	list rpc.List
}

func parse(k kind, raw []byte) (*document, error) {
	if k == secret {
		if len(raw) < rpc.MinSecret || len(raw) > rpc.MaxSecret {
			return nil, fmt.Errorf("%d bytes long, not %d to %d: save it as it is served, in binary", len(raw), rpc.MinSecret, rpc.MaxSecret)
		}
		if bytes.HasSuffix(bytes.TrimSpace(raw), []byte(">")) && strings.HasPrefix(http.DetectContentType(raw), "text/html") {
			return nil, errors.New("a web page, not a secret")
		}
		return &document{raw: raw}, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	list, err := rpc.ParseList(string(text))
	if err != nil {
		return nil, err
	}
	return &document{raw, list}, nil
}

// cached returns the last good copy in the state folder, or nil.
func cached(stateDir string, k kind) *document {
	if stateDir == "" {
		return nil
	}
	raw, err := readFile(filepath.Join(stateDir, about[k].cache))
	if err != nil {
		return nil
	}
	doc, _ := parse(k, raw) // a damaged copy is as good as none
	return doc
}

// sources is what is known of the three documents.
type sources struct {
	docs    [kinds]*document // the last good ones
	errs    [kinds]error     // of the last attempts
	skew    time.Duration
	hasSkew bool
}

// fault says why no link can be made yet, or is nil.
func (s *sources) fault() *Fault {
	noList := s.docs[list4] == nil && s.docs[list6] == nil
	switch {
	case noList && s.errs[list4] != nil:
		return &Fault{NoList, s.errs[list4]}
	case noList:
		return errStarting
	case s.docs[secret] == nil && s.errs[secret] != nil:
		return &Fault{Secret, s.errs[secret]}
	case s.docs[secret] == nil:
		return errStarting
	}
	return nil
}

// merged returns both lists as one.
func (s *sources) merged() rpc.List {
	all := rpc.List{Servers: map[int][]netip.AddrPort{}}
	for _, doc := range s.docs[:secret] {
		if doc == nil {
			continue
		}
		all.Default = cmp.Or(all.Default, doc.list.Default)
		for dc, servers := range doc.list.Servers {
			all.Servers[dc] = slices.Concat(all.Servers[dc], servers)
		}
	}
	return all
}

// dialer may be called only once the secret has been loaded.
func (s *sources) dialer(o *Options) *dialer {
	return &dialer{secret: s.docs[secret].raw, public4: o.PublicIP, public6: o.PublicIPv6, stun: o.STUN, webSkew: s.skew, hasWebSkew: s.hasSkew}
}
