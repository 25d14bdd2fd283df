// Package webproxy is the server of Telegram's WEB proxy.
//
// The app loads our bridge page in a hidden web view, and hands it MTProto connections as framed
// streams. The page carries the frames here over HTTPS or a WebSocket, and each stream enters the
// gateway's data path through a socket pair.
//
//	app ── bridge.js ══ HTTPS ══ Server ── session ── stream ── socket pair ── DataPath
//
// The wire format is PROTOCOL.md of github.com/telegramdesktop/tproxy-server. Start reading at Server.Serve.
package webproxy

import (
	"errors"
	"regexp"
	"strings"
)

// Carrier is how frames travel between the page and the server.
type Carrier string

// The carriers.
const (
	HTTPS     Carrier = "https"     // numbered POSTs and a long poll, for each stream
	WebSocket Carrier = "websocket" // one for the session
)

// wireName is the protocol's name for the carrier.
func (c Carrier) wireName() string {
	if c == HTTPS {
		return "https-lanes"
	}
	return string(c)
}

// Settings is the [web] table, and the domain.
type Settings struct {
	Host         string // in lower case; empty turns the proxy off
	Path         string // below which everything is served, with no slash at either end; may be empty
	Carrier      Carrier
	Sessions     int
	UserSessions int
	Memory       int64 // for the bytes that wait in all sessions
}

// Server is the address in links: the host, and the path if there is one.
func (s *Settings) Server() string {
	if s.Path == "" {
		return s.Host
	}
	return s.Host + "/" + s.Path
}

// base is the path of the page. The routes are below it.
func (s *Settings) base() string {
	if s.Path == "" {
		return "/"
	}
	return "/" + s.Path + "/"
}

var pathSyntax = regexp.MustCompile(`^[A-Za-z0-9][\w-]*(/[A-Za-z0-9][\w-]*)*$`)

// ParsePath reads a path that the apps accept. It drops the slashes at its ends.
func ParsePath(text string) (string, error) {
	const longest = 128
	path := strings.Trim(text, "/")
	if path != "" && (len(path) > longest || !pathSyntax.MatchString(path)) {
		return "", errors.New(`is not a path that Telegram accepts; use up to 128 letters, digits, - and _, like "app/updates", and start each part with a letter or a digit`)
	}
	return path, nil
}
