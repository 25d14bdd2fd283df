package ops

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/starter"
	"mmgate/gateway/internal/hop"
)

// OtherSide returns the config for the other side of cfg's hop, which uses domain unless that is empty.
// A gateway that is neither side yet becomes a far end: a new secret is added to its file.
func OtherSide(cfg *config.Config, domain string) (text []byte, added bool, err error) {
	added = len(cfg.Hop.Secrets) == 0
	if added {
		if far := starter.FarEnd(cfg, domain); far != nil {
			return far, false, nil
		}
		if cfg, err = addHopSecret(cfg); err != nil {
			return nil, false, err
		}
	}
	text, err = starter.InnerEdge(cfg, domain)
	return text, added, err
}

// addHopSecret appends to the file, which keeps its comments, owner and mode.
func addHopSecret(cfg *config.Config) (*config.Config, error) {
	if !cfg.Site.Enabled() || !cfg.ServesMTProto() {
		return nil, errors.New("run this on the far end, which needs a site of its own; mmgate init --domain example.org --site /srv/www writes its config")
	}
	file, err := os.OpenFile(cfg.Path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, fmt.Errorf("add a secret to the config: %w", err)
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var secret hop.Secret
	rand.Read(secret[:])
	_, err = file.Write(starter.HopTable(secret))
	if err = errors.Join(err, file.Sync()); err == nil {
		cfg, err = config.Load(cfg.Path)
	}
	if err == nil && len(cfg.Hop.Secrets) == 0 {
		err = errors.New("it was read as part of a comment")
	}
	if err != nil { // the file is in UTF-16, or the disk is full
		return nil, errors.Join(fmt.Errorf("a secret cannot be appended to %s; save it as UTF-8, or add [hop] by hand: %w", file.Name(), err), file.Truncate(before.Size()))
	}
	return cfg, nil
}
