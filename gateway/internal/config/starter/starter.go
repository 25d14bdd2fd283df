// Package starter writes a first config: a fresh one with one user, or one that takes over from
// nginx and mtprotoproxy workers, with the files and the commands for that move.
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

const (
	// defaultDomain is the site that a fresh config poses as. It is the workers' default too.
	defaultDomain = "www.google.com"
	defaultListen = ":443"
)

// Mode says what becomes of the workers.
type Mode int

// The modes.
const (
	Front  Mode = iota // they stay as they are
	Rekey              // new ones, with one secret, replace them
	Direct             // the gateway reaches Telegram itself
)

// Options are the operator's choices. Those left empty come from nginx or the workers,
// or have a default.
type Options struct {
	Path     string // where the config will be; relative paths in it start at its folder
	Service  bool   // mmgate.service runs the config at Path
	Listen   string
	StateDir string
	Domain   string
	Mask     string
	Host     string   // public_host
	STUN     []string // nil: the default servers
	User     string   // the one user of a fresh config

	Site                     string // a folder or a URL: the operator's own site, for a fresh config
	ACMEEmail, ACMEDirectory string

	Mode   Mode
	Python string // runs worker files that are programs, and rekeyed workers
	Script string // mtprotoproxy.py, for rekeyed workers
	Nginx  string // the nginx.conf that leads to the workers; "" for none
}

// Result is what to write, and what to tell the operator.
type Result struct {
	Config   []byte   // known to load
	Files    []File   // to write beside it
	Notes    []string // what was found out, and chosen
	Warnings []string // what the operator should look at
	Steps    string   // the commands to switch and to go back, or "" if starting the gateway is all
}

// File is a file to create.
type File struct {
	Path    string
	Content []byte
}

func (r *Result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Result) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// Plan returns a first config, and writes nothing. workers names their config.py files, if there are any.
func Plan(ctx context.Context, o Options, workers []string) (*Result, error) {
	if err := checkSiteOptions(o, workers); err != nil {
		return nil, fmt.Errorf("no config was written: %w", err)
	}
	var d draft.Draft
	d.Comment("`mmgate check` tests this file, and `mmgate reload` applies it. Every key is in", "configuration.md of the manual.")
	d.Set("state_dir", draft.Value(o.StateDir), "users, their usage and the admin socket")
	if o.STUN != nil {
		d.Set("stun", draft.List(o.STUN), "asked for this host's public address, if it has none of its own")
	}
	r := new(Result)
	if len(workers) == 0 {
		writeFresh(&d, o)
	} else if err := planMove(ctx, &d, o, workers, r); err != nil {
		return nil, fmt.Errorf("no config was written: %w", err)
	}
	if o.Site != "" {
		if err := writeSite(&d, o, r); err != nil {
			return nil, err
		}
	}
	d.Blank()
	d.Comment("[metrics]", `listen = "127.0.0.1:9090"`)

	r.Config = d.Bytes()
	if _, err := config.Parse(o.Path, r.Config); err != nil {
		if e, ok := errors.AsType[*config.Error](err); ok { // its line is in a file that nobody will see
			err = fmt.Errorf("%s: %s", e.Key, e.Message)
		}
		return nil, fmt.Errorf("no config was written: %w", err)
	}
	return r, nil
}

func writeFresh(d *draft.Draft, o Options) {
	writeListener(d, cmp.Or(o.Listen, defaultListen), config.ToTelegram)
	modes := []string{"tls"}
	if o.Site != "" {
		modes = append(modes, "web")
	}
	writeMTProto(d, o, disguise{modes: modes, domains: []string{cmp.Or(o.Domain, defaultDomain)}})

	d.Blank()
	d.Comment("`mmgate user add NAME` makes more users, with quotas and limits, in the store.")
	d.Table("users", "secrets")
	d.Set(o.User, draft.Value(mtproto.NewSecret().Hex()), "")

	d.Blank()
	d.Comment("With a tag from @MTProxybot, your users see your channel.", "[telegram]", `ad_tag = "<32 hex digits>"`)
}

func writeListener(d *draft.Draft, addr, to string) {
	d.Blank()
	d.ArrayTable("listen")
	d.Set("addr", draft.Value(addr), "with no address before the colon, every address of this host")
	d.Set("to", draft.Value(to), `a pool, or "telegram"`)
}

// disguise is the [mtproto] table, before the operator's choices.
type disguise struct {
	modes          []string
	domains        []string // the first goes into links
	mask           *string  // nil: the domain's own site
	host           string
	ignoreTimeSkew bool
}

func writeMTProto(d *draft.Draft, o Options, m disguise) {
	domain := cmp.Or(o.Domain, m.domains[0])
	d.Blank()
	d.Table("mtproto")
	d.Set("modes", draft.List(m.modes), `of "tls" (ee links), "web", "secure" (dd) and "classic"`)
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
	if m.ignoreTimeSkew {
		d.Set("ignore_time_skew", draft.Value(true), "the workers have IGNORE_TIME_SKEW = True")
	}
	if host := cmp.Or(o.Host, m.host); host != "" {
		d.Set("public_host", draft.Value(host), "goes into links")
	} else {
		d.Comment(`public_host = "proxy.example.org"   # for links; default: this host's public address, learnt by STUN if need be`)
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
