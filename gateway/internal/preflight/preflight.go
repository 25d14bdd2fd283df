// Package preflight finds what would keep a gateway from starting on this host: the files, addresses
// and capabilities that it takes at its start. It changes nothing, and opens no port.
package preflight

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/serviceuser"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/users/store"
)

type checker struct {
	cfg      *config.Config
	service  serviceuser.Service
	warnings []string
	errs     []error
}

// Check judges cfg for whoever will run it: see serviceuser.Of. running says that a gateway serves
// with its state_dir, and so holds its ports.
func Check(cfg *config.Config, running bool) (warnings []string, err error) {
	c := &checker{cfg: cfg, service: serviceuser.Of(cfg)}
	c.checkReadFiles()
	c.checkStateDir()
	c.checkAccessLogs()
	c.checkPools()
	c.checkAddresses(running)
	c.checkRouting()
	c.checkClamps()
	c.checkDescriptors()
	return c.warnings, errors.Join(c.errs...)
}

// fail records err, unless it is nil, as a mistake in the given key.
func (c *checker) fail(key string, err error) {
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("%s: %s: %w", c.cfg.Path, key, err))
	}
}

func (c *checker) warn(key string, err error) {
	if err != nil {
		c.warnings = append(c.warnings, fmt.Sprintf("%s: %s: %v", c.cfg.Path, key, err))
	}
}

func (c *checker) checkReadFiles() {
	for _, problem := range serviceuser.Unreadable(c.cfg) {
		if c.service == (serviceuser.Service{}) { // state_dir is a person's, who may start the gateway with sudo
			c.warnings = append(c.warnings, problem)
		} else {
			c.errs = append(c.errs, errors.New(problem))
		}
	}
}

func (c *checker) checkStateDir() {
	if err := c.service.CanWriteFolder(c.cfg.StateDir); err != nil {
		c.fail("state_dir", err)
		return
	}
	path := state.StorePath(c.cfg)
	for _, file := range []string{path, path + "-wal", path + "-shm", path + ".lock"} {
		if _, err := os.Lstat(file); err == nil {
			c.fail("state_dir", c.service.CanWriteFile(file))
		}
	}
	c.fail("state_dir", store.WouldOpen(path))
	socket := filepath.Join(c.cfg.StateDir, "admin.sock")
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() != fs.ModeSocket {
		c.fail("state_dir", fmt.Errorf("%s is in the place of the admin socket; move it away", socket))
	}
}

func (c *checker) checkAccessLogs() {
	seen := map[string]bool{"": true}
	for i := range c.cfg.Listeners {
		name := c.cfg.Listeners[i].AccessLog
		switch {
		case seen[name] || logs.IsStandardStream(name):
		case strings.HasPrefix(name, logs.SyslogPrefix):
			c.warn("access_log", c.checkSyslog(name))
		case filepath.Dir(name) == c.cfg.StateDir && isMissing(c.cfg.StateDir): // the start makes it first
		default:
			c.fail("access_log", c.service.CanWriteFile(name))
		}
		seen[name] = true
	}
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// checkSyslog finds a missing socket. The gateway starts without one, and drops the lines.
func (c *checker) checkSyslog(name string) error {
	receiver, _ := logs.ParseSyslog(name) // loading has checked it
	switch {
	case receiver.Network == "udp":
		return nil
	case isMissing(receiver.Address):
		return fmt.Errorf("there is no socket %s, so the lines would be dropped; start syslog, or correct the path", receiver.Address)
	}
	return c.service.Sees(receiver.Address)
}

func (c *checker) checkPools() {
	for _, pool := range c.cfg.PoolSpecs() {
		c.fail("pool."+pool.Name, pool.Bind.Check())
		for _, b := range pool.Backends {
			c.warn("pool."+pool.Name, c.service.Sees(b.Unix))
		}
	}
}
