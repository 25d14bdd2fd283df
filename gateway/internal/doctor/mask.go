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
	"slices"
	"time"

	"mmgate/gateway/internal/mask"
)

const maxHeaders = 64 << 10

// Masks probes the mask sites afresh. live is what a running gateway knows of them, since it alone
// can see a probe come back to its door. borrow, unless nil, tries the primary site from a client's address.
func (e *Exam) Masks(ctx context.Context, o mask.Options, live []mask.Status, borrow func(netip.AddrPort) Finding) (found []Finding) {
	if primary := o.Targets[0]; primary.Host == "" && primary.Unix == "" {
		return []Finding{Warning.Say("there is no mask site, so a censor's probe sees a port that hangs up").
			Fix("set mtproto.mask to a web server that speaks TLS 1.3")}
	}
	for _, s := range live {
		if errors.Is(s.Err, mask.ErrLoop) {
			return About(s.Domain, Failure.Explain(s.Err.Error(), "")...)
		}
	}
	m := mask.New(slog.New(slog.DiscardHandler))
	defer m.Close()
	m.Configure(o)
	m.Wait(ctx)
	for i, s := range m.Status() {
		switch {
		case s.Err != nil:
			found = append(found, About(s.Domain, Failure.Explain(oneLine(s.Err),
				"let this host reach the site, or set mtproto.mask to a web server that speaks TLS 1.3 for this domain")...)...)
			continue
		case s.Checked.IsZero():
			found = append(found, About(s.Domain, unfinished())...)
			continue
		}
		found = append(found, About(s.Domain, OK.Say("%s speaks TLS 1.3, and its first flight of %d bytes is imitated", s.Target, s.Shape.Flight))...)
		if i > 0 || len(s.Addrs) == 0 {
			continue
		}
		e.askTheTime(ctx, o.Targets[0], s.Addrs[0])
		if borrow != nil {
			found = append(found, About(s.Domain, borrow(s.Addrs[0]))...)
		}
	}
	return found
}

// askTheTime notes the Date of a site on another host. A site that gives none is no worse a mask.
func (e *Exam) askTheTime(ctx context.Context, site mask.Target, addr netip.AddrPort) {
	if isLocal(addr.Addr()) {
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
	// A wrong clock is the very thing that would fail the certificate.
	client := tls.Client(conn, &tls.Config{ServerName: site.Domain, InsecureSkipVerify: true})
	asked := time.Now()
	_, _ = io.WriteString(conn, site.Preamble) // if a write fails, so does the read
	_, _ = io.WriteString(client, "HEAD / HTTP/1.1\r\nHost: "+site.Domain+"\r\nConnection: close\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(client, maxHeaders)), &http.Request{Method: http.MethodHead})
	if err != nil {
		return
	}
	defer response.Body.Close()
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil && response.Header.Get("Age") == "" { // a cache repeats an old one
		e.noteTime("the mask site", false, asked, date)
	}
}

func isLocal(ip netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without the list, only loopback is known
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(ip.AsSlice())
	})
}
