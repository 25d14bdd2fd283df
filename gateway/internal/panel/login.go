package panel

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

// ownPage matches the addresses to which a login may lead.
var ownPage = regexp.MustCompile(`\A/panel/[a-z]*(\?[\w%=&+.~-]*)?\z`)

// OneTimeLogin returns an address that logs one browser in. publicHost is asked off loopback.
//
// The code is in the address's fragment, which no browser sends, and is spent only by a press of a
// button. So it reaches no log, and a chat's preview of the link does not use it up.
func (p *Panel) OneTimeLogin(publicHost func() string) (api.PanelLogin, error) {
	s := p.settings.Load()
	switch {
	case !s.Listen.IsValid():
		return api.PanelLogin{}, errors.New("the panel needs admin.listen; add these lines to the config, with a token from `openssl rand -hex 16`, and run mmgate reload:\n" +
			"[admin]\nlisten = \"127.0.0.1:9091\"\ntoken = \"…\"")
	case !s.served():
		return api.PanelLogin{}, errors.New("admin.listen is not on loopback, so the panel needs TLS; " +
			"add tls = true under [admin] and give your bots the https address, or listen on 127.0.0.1")
	}
	login := api.PanelLogin{ValidSecs: int(codeLife.Seconds())}
	scheme := "http"
	if s.TLS {
		scheme = "https"
	}
	host := "127.0.0.1"
	if s.Listen.Addr().IsLoopback() {
		login.Tunnel = s.Listen.String()
	} else {
		host = publicHost()
	}
	if s.Listen.Addr() == netip.IPv6Loopback() {
		host = "localhost"
	}
	host = net.JoinHostPort(host, strconv.Itoa(int(s.Listen.Port())))
	login.URL = fmt.Sprintf("%s://%s%slogin#%s", scheme, host, root, p.sessions.newCode(time.Now()))
	return login, nil
}

// cookieName has the port, so that tunnels to several gateways do not log each other out.
func (r *request) cookieName() string {
	_, port, _ := net.SplitHostPort(r.Host) // the default port is ""
	if r.TLS != nil {
		return "__Secure-mmgate" + port
	}
	return "mmgate" + port
}

func (r *request) setCookie(value string, maxAge int) {
	http.SetCookie(r.w, &http.Cookie{
		Name: r.cookieName(), Value: value, Path: root, MaxAge: maxAge, HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}

func (r *request) askToLogIn() {
	if r.refresh() != "" {
		http.Error(r.w, "The session has ended.", http.StatusUnauthorized)
		return
	}
	next := ""
	if r.Method == http.MethodGet && r.URL.RequestURI() != root {
		next = r.URL.RequestURI()
	}
	http.Redirect(r.w, r.Request, address("login", "next", next), http.StatusSeeOther)
}

func (p *Panel) loginPage(r *request) error { return r.showLogin(http.StatusOK, "") }

func (r *request) showLogin(status int, fault string) error {
	return r.render(status, "login", "Log in", map[string]any{
		"Next":  r.Form.Get("next"),
		"Token": field{Name: "token", Label: "Token", Type: "password", Hint: "admin.token, from the gateway's config", Error: fault, Focus: true},
	})
}

func (p *Panel) login(r *request) error {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // all that fail count as one address
	now := time.Now()
	// A code is too long to guess, so it never waits, and nobody's wrong tries can lock the operator out.
	if code := r.PostForm.Get("code"); code != "" {
		if !p.sessions.spendCode(code, now) {
			r.notify("bad", "That address has been used, or has expired. Run mmgate panel for a new one.")
			return r.showLogin(http.StatusForbidden, "")
		}
		return p.admit(r, "one-time address")
	}
	accepted, wait := p.tries.try(from.Addr(), now, func() bool {
		got, want := hashOf(strings.TrimSpace(strings.TrimPrefix(r.PostForm.Get("token"), "Bearer "))), hashOf(p.settings.Load().Token)
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1
	})
	switch {
	case accepted:
		return p.admit(r, "token")
	case wait > 0:
		seconds := int(wait.Seconds()) + 1
		r.w.Header().Set("Retry-After", strconv.Itoa(seconds))
		return r.showLogin(http.StatusTooManyRequests, "Too many wrong tries. Wait "+units.Count(seconds, "second")+", or run mmgate panel.")
	}
	return r.showLogin(http.StatusForbidden, "That is not the token.")
}

func (p *Panel) admit(r *request, with string) error {
	p.opts.Log.Info("logged in to the panel", "from", r.RemoteAddr, "with", with)
	r.setCookie(p.sessions.start(time.Now()), int(sessionLife.Seconds()))
	if next := r.PostForm.Get("next"); ownPage.MatchString(next) {
		return r.redirect(next)
	}
	return r.redirect(root)
}

func (p *Panel) logout(r *request) error {
	p.sessions.end(r.session)
	r.setCookie("", -1)
	return r.redirect(address("login"))
}
