package config

import (
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/webproxy"
)

// readWeb leaves the host empty unless the mode is on. It follows the listeners and [mtproto].
func (c *Config) readWeb(t *table) {
	w := &c.Web
	w.Carrier = readOr(t.get("carrier"), webproxy.HTTPS, oneOf(webproxy.HTTPS, webproxy.WebSocket))
	read(t.get("path"), &w.Path, text(webproxy.ParsePath))
	w.Sessions = readOr(t.get("sessions"), 8192, count(1))
	w.UserSessions = readOr(t.get("user_sessions"), 256, count(1))
	w.Memory = readOr(t.get("memory"), 256<<20, size)
	if c.MTProto.Modes.Has(mtproto.Web) && c.ServesMTProto() {
		w.Host = strings.ToLower(strings.TrimSuffix(c.MTProto.Domain, "."))
	}
}

func (c *checker) checkWeb() {
	const leastMemory = 16 << 20 // a user's share must hold the largest request
	m, modes := &c.MTProto, c.key("mtproto", "modes")
	if c.Web.Memory < leastMemory {
		c.key("web", "memory").fail(`is too little for an upload; give it "16MiB" or more`)
	}
	if !m.Modes.Has(mtproto.Web) || !c.ServesMTProto() {
		if table := c.key("web"); table.raw != nil {
			table.warn(`has no effect; add "web" to modes under [mtproto]`)
		}
		return
	}
	if m.Domain == "" {
		modes.fail(`mode "web" needs the name of your site; add domain = "example.org" under [mtproto]`)
	}
	if !c.Site.Enabled() {
		modes.fail(`mode "web" needs a site of your own; add [site] with root = "/srv/www", or run mmgate init --domain example.org --site /srv/www`)
	}
	if m.Modes.Has(mtproto.Secure) {
		return
	}
	for name := range c.WorkerPools() {
		if c.Pools[name].Rekey == nil {
			modes.warn(`WEB clients reach a pool without rekey as dd clients; set "secure": True in its workers' MODES, or set the pool's rekey`)
			return
		}
	}
}
