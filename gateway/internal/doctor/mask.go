package doctor

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mask"
)

const maxHeaders = 64 << 10

// checkMasks probes the mask sites afresh.
func (e *exam) checkMasks(ctx context.Context) (found []Finding) {
	if !e.Config.ServesMTProto() {
		return nil
	}
	o := e.Config.MaskOptions()
	if primary := o.Targets[0]; primary.Host == "" && primary.Unix == "" && !primary.Local {
		return []Finding{Warning.say("there is no mask site, so a censor's probe sees a port that hangs up").
			withFix("set mtproto.mask to a web server that speaks TLS 1.3")}
	}
	if e.Running != nil { // only a running gateway can see its probe come back to its own listener
		for _, s := range e.Running.Masks() {
			if errors.Is(s.Err, mask.ErrLoop) {
				return about(s.Domain, Failure.explain(s.Err.Error(), "")...)
			}
		}
	}
	m := mask.New(slog.New(slog.DiscardHandler))
	defer m.Close()
	o.Group = 0 // to learn the site's own choice
	m.Configure(o)
	m.Wait(ctx)
	sites := m.Status()
	for i, s := range sites {
		switch {
		case s.IsLocal: // see checkSite
			continue
		case s.Err != nil:
			found = append(found, about(s.Domain, Failure.explain(oneLine(s.Err),
				"let this host reach the site, or set mtproto.mask to a web server that speaks TLS 1.3 for this domain")...)...)
			continue
		case s.Checked.IsZero():
			found = append(found, about(s.Domain, unfinished())...)
			continue
		}
		found = append(found, about(s.Domain, OK.say("%s speaks TLS 1.3, and its first flight of %d bytes is imitated", s.Target, s.Shape.Flight))...)
		if o.Targets[i].Wildcard {
			found = append(found, about(s.Domain, e.checkWildcard(ctx, o.Targets[i], s.Addrs)...)...)
		}
		if i > 0 || len(s.Addrs) == 0 {
			continue
		}
		e.readSiteDate(ctx, o.Targets[0], s.Addrs[0])
		if b := e.transparentDial(e.Config.MTProto.MaskSource); b != nil {
			found = append(found, about(s.Domain, e.tryTransparent(ctx, *b, s.Addrs[0]))...)
		}
	}
	if len(sites) > 0 {
		found = append(found, e.checkKeyExchange(sites[0])...)
	}
	return found
}

// readSiteDate notes the Date of a site on another host. It is no fault if the site gives none.
func (e *exam) readSiteDate(ctx context.Context, site mask.Target, addr netip.AddrPort) {
	if hostaddr.IsOwn(addr.Addr()) {
		return
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// The certificate is not verified, since that would fail if our clock is wrong.
	client := tls.Client(conn, &tls.Config{ServerName: site.Domain, InsecureSkipVerify: true})
	asked := time.Now()
	_, _ = io.WriteString(conn, site.Preamble) // if a write fails, so does the read
	_, _ = io.WriteString(client, "HEAD / HTTP/1.1\r\nHost: "+site.Domain+"\r\nConnection: close\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(client, maxHeaders)), &http.Request{Method: http.MethodHead})
	if err != nil {
		return
	}
	defer response.Body.Close()
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil && response.Header.Get("Age") == "" { // a cached response has an old Date
		e.noteTime("the mask site", false, asked, date)
	}
}
