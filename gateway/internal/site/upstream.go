package site

import (
	"cmp"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	upstreamDialTimeout   = 10 * time.Second
	upstreamAnswerTimeout = time.Minute
	upstreamIdleConns     = 32
)

// addressHeaders are those besides X-Forwarded-* in which servers look for a visitor's address.
var addressHeaders = []string{
	"forwarded", "forwarded-for", "x-forwarded", "x-real-ip", "x-client-ip", "client-ip", "true-client-ip",
	"cf-connecting-ip", "fastly-client-ip", "x-cluster-client-ip", "x-original-forwarded-for",
}

// newUpstream returns a handler that passes requests to the operator's server, and what closes its idle connections.
func newUpstream(target *url.URL, log *slog.Logger) (http.Handler, func()) {
	transport := &http.Transport{
		DialContext:            (&net.Dialer{Timeout: upstreamDialTimeout}).DialContext,
		TLSHandshakeTimeout:    upstreamDialTimeout,
		ResponseHeaderTimeout:  upstreamAnswerTimeout,
		MaxResponseHeaderBytes: 2 * maxHeaderBytes,
		MaxIdleConnsPerHost:    upstreamIdleConns,
		IdleConnTimeout:        idleTimeout,
		DisableCompression:     true,
	}
	return &httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  discard,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // the proxy drops the parameters that Go cannot parse
			r.SetURL(target)
			r.Out.Host = r.In.Host
			setForwarded(r.Out.Header, r.In)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil { // else the visitor has left
				log.Warn("the site's upstream does not answer", "upstream", target.String(), "error", err)
			}
			w.WriteHeader(http.StatusBadGateway)
		},
	}, transport.CloseIdleConnections
}

// setForwarded replaces whatever the request claims about its sender with what we know.
func setForwarded(h http.Header, in *http.Request) {
	for name := range h {
		plain := strings.ReplaceAll(strings.ToLower(name), "_", "-") // CGI and its heirs take one for the other
		if strings.HasPrefix(plain, "x-forwarded-") || slices.Contains(addressHeaders, plain) {
			delete(h, name)
		}
	}
	addr := VisitorOf(in).Addr.Addr().String()
	h.Set("X-Forwarded-For", addr)
	h.Set("X-Real-Ip", addr)
	h.Set("X-Forwarded-Host", in.Host)
	h.Set("X-Forwarded-Proto", "https")
}

// UpstreamAddr returns the host:port that is dialled for an upstream.
func UpstreamAddr(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}
