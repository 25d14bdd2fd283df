package gateway

import (
	"net/http"
	"path/filepath"

	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/webproxy"
)

// newWebProxy builds the WEB proxy, which stays off until a config has the mode. It follows newFront.
func (g *Gateway) newWebProxy(cfg *Config) *webproxy.Server {
	return webproxy.New(webproxy.Options{
		Path: g.front.WebPath(), KeyFile: filepath.Join(cfg.StateDir, "web.key"), Draining: g.draining.Load,
		Follow: func(feed webproxy.SecretFeed) { g.state.Users.SetExtraFeed("web", feed) },
		Visitor: func(r *http.Request) (webproxy.Visitor, func()) {
			v := site.VisitorOf(r)
			return webproxy.Visitor{Addr: v.Addr, Local: v.Local, Listener: v.Listener, Cork: v.Cork}, v.Keep()
		},
	})
}

// wrapSite puts inner edges, the WEB proxy and the customers' pages before the site. The site is built first, and calls them only for requests.
func (g *Gateway) wrapSite(content http.Handler) http.Handler {
	pages := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.pages.Serve(w, r, content) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		taken := g.front.TakeHop(w, r)
		if !taken {
			g.web.Serve(w, r, pages)
		}
	})
}
