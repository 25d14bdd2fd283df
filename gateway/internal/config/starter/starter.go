// Package starter writes a first config: a fresh one with one user, or one that
// stands in front of mtprotoproxy workers.
package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/mtproto"
)

// defaultDomain is the site that a fresh config poses as. It is the workers' default too.
const defaultDomain = "www.google.com"

// Options are the operator's choices. Those left empty come from the workers,
// or have a default.
type Options struct {
	Path     string // where the config will be; relative paths in it start at its folder
	Listen   string
	StateDir string
	Domain   string
	Mask     string
	Host     string // public_host
	User     string // the one user of a fresh config
	Python   string // runs worker files that are programs
}

// Write returns a config that is known to load, and notes on what the operator
// should look at. workers names their config.py files, if there are any.
func Write(ctx context.Context, o Options, workers []string) (toml []byte, notes []string, err error) {
	var d draft.Draft
	d.Comment("`mmgate check` tests this file, and `mmgate reload` applies it. Every key is in", "configuration.md of the manual.")
	d.Set("state_dir", draft.Value(o.StateDir), "users, their usage and the admin socket")
	if len(workers) == 0 {
		writeFresh(&d, o)
	} else if notes, err = writeFront(ctx, &d, o, workers); err != nil {
		return nil, nil, err
	}
	d.Blank()
	d.Comment("[metrics]", `listen = "127.0.0.1:9090"`)

	if _, err := config.Parse(o.Path, d.Bytes()); err != nil {
		if e, ok := errors.AsType[*config.Error](err); ok { // its line is in a file that nobody will see
			err = fmt.Errorf("%s: %s", e.Key, e.Message)
		}
		return nil, nil, fmt.Errorf("no config was written: %w", err)
	}
	return d.Bytes(), notes, nil
}

func writeFresh(d *draft.Draft, o Options) {
	writeListener(d, o, config.ToTelegram)
	writeMTProto(d, o, disguise{modes: []string{"tls"}, domains: []string{cmp.Or(o.Domain, defaultDomain)}})

	d.Blank()
	d.Comment("`mmgate user add NAME` makes more users, with quotas and limits, in the store.")
	d.Table("users", "secrets")
	d.Set(o.User, draft.Value(mtproto.NewSecret().Hex()), "")

	d.Blank()
	d.Comment("With a tag from @MTProxybot, your users see your channel.", "[telegram]", `ad_tag = "<32 hex digits>"`)
}

func writeListener(d *draft.Draft, o Options, to string) {
	d.Blank()
	d.ArrayTable("listen")
	d.Set("addr", draft.Value(o.Listen), "with no address before the colon, IPv4 and IPv6")
	d.Set("to", draft.Value(to), `a pool, or "telegram"`)
}

// disguise is the [mtproto] table, before the operator's choices.
type disguise struct {
	modes   []string
	domains []string // the first goes into links
	mask    *string  // nil: the domain's own site
	host    string
}

func writeMTProto(d *draft.Draft, o Options, m disguise) {
	domain := cmp.Or(o.Domain, m.domains[0])
	d.Blank()
	d.Table("mtproto")
	d.Set("modes", draft.List(m.modes), `of "tls" (ee links), "secure" (dd) and "classic"`)
	d.Set("domain", draft.Value(domain), "the site to pose as; it goes into ee links")
	older := slices.DeleteFunc(slices.Clone(m.domains), func(name string) bool { return name == domain })
	if len(older) > 0 {
		d.Set("domains", draft.List(older), "links with these keep working")
	}
	if o.Mask != "" {
		m.mask = &o.Mask
	}
	if m.mask != nil {
		d.Set("mask", draft.Value(*m.mask), `answers whoever is not a user; "" for none`)
	}
	if host := cmp.Or(o.Host, m.host); host != "" {
		d.Set("public_host", draft.Value(host), "goes into links")
	} else {
		d.Comment(`public_host = "proxy.example.org"   # goes into links; default: this host's address`)
	}
}

// pathFrom spells path for a config in dir: relative if it lies within.
func pathFrom(dir, path string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
		return relative, nil
	}
	return path, nil
}
