package starter

import (
	"cmp"
	"encoding/hex"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/hop"
)

// HopTable returns the table that makes a gateway with a site a far end.
func HopTable(secrets ...hop.Secret) []byte {
	var d draft.Draft
	writeHopTable(&d, secrets)
	return d.Bytes()
}

func writeHopTable(d *draft.Draft, secrets []hop.Secret) {
	digits := make([]string, len(secrets))
	for i := range secrets {
		digits[i] = hex.EncodeToString(secrets[i][:])
	}
	d.Blank()
	d.Table("hop")
	d.Set("secrets", draft.List(digits), "whoever has one can reach Telegram through this host")
}

// InnerEdge returns a config that sends its users to far, which has a secret, and poses as domain.
func InnerEdge(far *config.Config, domain string) ([]byte, error) {
	m := &far.MTProto
	if domain == "" {
		domain = defaultDomain
	}
	host := cmp.Or(m.PublicHost, m.Domain)
	if host == "" {
		return nil, errors.New("this gateway has no name that an inner edge could dial; set domain under [mtproto]")
	}
	var d draft.Draft
	d.Comment("The inner edge's config. Save it there, start mmgate, and add users with `mmgate user add`.",
		`An edge that has a config needs only [pool.hop], and to = "hop" in its listener.`)
	d.Blank()
	d.ArrayTable("listen")
	d.Set("addr", draft.Value(":443"), "")
	d.Set("to", draft.Value("hop"), "")
	d.Blank()
	d.Table("mtproto")
	d.Set("domain", draft.Value(domain), "the site that this edge poses as")
	d.Blank()
	d.Table("pool", "hop")
	d.Set("backends", draft.List([]string{net.JoinHostPort(host, strconv.Itoa(int(m.PublicPort)))}), "the far ends")
	if _, err := netip.ParseAddr(m.Domain); host != m.Domain && m.Domain != "" && err != nil {
		d.Set("tls_name", draft.Value(m.Domain), "")
	}
	d.Set("hop_secret", draft.Value(hex.EncodeToString(far.Hop.Secrets[0][:])), "")
	return d.Bytes(), nil
}

// FarEnd returns the config of a far end for inner's pools, or nil if none of them is a hop.
func FarEnd(inner *config.Config, domain string) []byte {
	var secrets []hop.Secret
	for _, name := range slices.Sorted(maps.Keys(inner.Pools)) {
		p := inner.Pools[name]
		if p.HopSecret != nil && !slices.Contains(secrets, hop.Secret(*p.HopSecret)) {
			secrets = append(secrets, hop.Secret(*p.HopSecret))
			domain = cmp.Or(domain, p.TLS.Name, p.Backends[0].Host)
		}
	}
	if secrets == nil {
		return nil
	}
	domain = cmp.Or(domain, "example.org")
	var d draft.Draft
	d.Comment("A far end's config. Save it there, and list that host in this edge's backends.",
		"A gateway that has a site needs only [hop].")
	d.Blank()
	d.ArrayTable("listen")
	d.Set("addr", draft.Value(":443"), "")
	d.Blank()
	d.Table("mtproto")
	d.Set("domain", draft.Value(domain), "a name of yours that points at the far end")
	d.Blank()
	d.Table("site")
	d.Set("root", draft.Value("/srv/www"), "put your pages there")
	d.Blank()
	d.Table("tls")
	d.Set("acme", draft.List([]string{domain}), "this accepts the authority's terms")
	writeHopTable(&d, secrets)
	return d.Bytes()
}
