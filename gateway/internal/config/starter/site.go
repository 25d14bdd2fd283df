package starter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/site"
)

// checkSiteOptions finds what is wrong with --site before anything is written.
func checkSiteOptions(o Options, workers []string) error {
	switch {
	case o.Site == "" && (o.ACMEEmail != "" || o.ACMEDirectory != ""):
		return errors.New("--acme-email and --acme-directory are for --site")
	case o.Site == "":
		return nil
	case len(workers) > 0:
		return errors.New("--site is for a fresh config; after the move, add [site] and [tls] by hand")
	case o.Domain == "":
		return errors.New("--site needs --domain, a name of yours that points at this host")
	case o.Mask != "":
		return errors.New("the site is the mask; leave out --mask")
	case strings.Contains(o.Site, "://"):
		return nil
	}
	if err := site.CheckFolder(o.Site); err != nil {
		return fmt.Errorf("--site: %w; name the folder that has your pages, or a server like http://127.0.0.1:3000", err)
	}
	return nil
}

// writeSite adds the tables for the operator's own site.
func writeSite(d *draft.Draft, o Options, r *Result) error {
	domain, wildcard := strings.CutPrefix(o.Domain, "*.")
	d.Blank()
	d.Table("site")
	if strings.Contains(o.Site, "://") {
		d.Set("upstream", draft.Value(o.Site), "your web server, which answers whoever is not a user")
	} else {
		root, err := pathFrom(filepath.Dir(o.Path), o.Site)
		if err != nil {
			return err
		}
		d.Set("root", draft.Value(root), "shown to whoever is not a user")
		if _, err := os.Stat(filepath.Join(o.Site, site.IndexPage)); err != nil {
			r.warn("%s has no %s, so the front page is a 404; put a page of your own there", o.Site, site.IndexPage)
		}
	}

	d.Blank()
	d.Table("tls")
	d.Set("acme", draft.List([]string{domain}), "obtained and renewed through port 443; this accepts the authority's terms")
	if o.ACMEEmail != "" {
		d.Set("acme_email", draft.Value(o.ACMEEmail), "")
	}
	if o.ACMEDirectory != "" {
		d.Set("acme_directory", draft.Value(o.ACMEDirectory), "")
	}
	d.Blank()
	d.Comment("Most sites also redirect port 80 to HTTPS.", "[[listen]]", `addr = ":80"`, `protocol = "http"`)

	r.note("The certificate is ordered at the first start. For that, %s must point at this host, with port 443 open.", domain)
	if addr, err := config.ParseListenAddr(o.Listen); err == nil && addr.Port != 443 {
		r.warn("the certificate authority and WEB links use port 443 only; forward it to port %d, or leave out --listen", addr.Port)
	}
	if wildcard {
		r.warn("ACME covers only %s; for users' names below it, list a certificate for %s in tls.certs", domain, o.Domain)
	}
	return nil
}
