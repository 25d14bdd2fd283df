package acme

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/mholt/acmez/v3"
	protocol "github.com/mholt/acmez/v3/acme"
	"golang.org/x/sync/singleflight"
)

// HTTPPath begins the path of an HTTP challenge.
const HTTPPath = "/.well-known/acme-challenge/"

// AnswerTimeout is how long an authority's connection may last.
const AnswerTimeout = 10 * time.Second

const (
	challengeLife = pollTimeout + 30*time.Second // in the fleet, should its edge die
	fleetTimeout  = 2 * time.Second
	fleetPoll     = 250 * time.Millisecond
)

var errNoChallenge = errors.New("no such challenge")

// Fleet holds the one open challenge of each name, for whichever edge the authority reaches.
type Fleet interface {
	// PutChallenge returns false while another is open.
	PutChallenge(ctx context.Context, name string, challenge []byte, life time.Duration) (bool, error)
	Challenge(ctx context.Context, name string) ([]byte, error)
	// DeleteChallenge deletes only this very challenge.
	DeleteChallenge(ctx context.Context, name string, challenge []byte) error
}

// challenges keeps the open challenges where other processes find them too: in the folder for the
// successor of an upgrade, and in the fleet for the other edges.
type challenges struct {
	manager *Manager
	fleet   func() Fleet
	lookups singleflight.Group // so that strangers cause one lookup of each name at a time
}

func (c *challenges) path(name string) string {
	return filepath.Join(c.manager.current.Load().Dir, name+".challenge")
}

// publish waits while another edge has a challenge open for name, since a TLS hello does not say whose it asks for.
func (c *challenges) publish(ctx context.Context, name string, challenge []byte) error {
	for fleet := c.fleet(); fleet != nil && ctx.Err() == nil; time.Sleep(fleetPoll) {
		put, err := fleet.PutChallenge(ctx, name, challenge, challengeLife)
		if err != nil && ctx.Err() == nil {
			c.manager.log.Warn("other edges cannot answer this edge's ACME challenge", "name", name, "error", err)
		}
		if put || err != nil {
			break
		}
	}
	path := c.path(name)
	return renameio.WriteFile(path, challenge, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

func (c *challenges) withdraw(ctx context.Context, name string) {
	challenge, err := os.ReadFile(c.path(name))
	if fleet := c.fleet(); fleet != nil && err == nil {
		ctx, cancel := context.WithTimeout(ctx, fleetTimeout)
		defer cancel()
		_ = fleet.DeleteChallenge(ctx, name, challenge) // else it expires
	}
	_ = os.Remove(c.path(name)) // one that stays is useless to anybody, and the next replaces it
}

// find returns the open challenge of this kind for one of our names.
func (c *challenges) find(name, kind string) (challenge protocol.Challenge, err error) {
	name = strings.ToLower(name)
	if c.manager.current.Load().keeper(name) == nil {
		return challenge, errNoChallenge
	}
	found, err, _ := c.lookups.Do(name, func() (any, error) {
		if fleet := c.fleet(); fleet != nil {
			ctx, cancel := context.WithTimeout(context.Background(), fleetTimeout)
			defer cancel()
			if text, err := fleet.Challenge(ctx, name); err == nil {
				return text, nil
			}
		}
		return os.ReadFile(c.path(name))
	})
	if err == nil {
		err = json.Unmarshal(found.([]byte), &challenge)
	}
	if err != nil || challenge.Type != kind {
		return challenge, errNoChallenge
	}
	return challenge, nil
}

// AsksChallenge reports whether a TLS hello asks for the challenge of one of these names. It does no I/O.
func (s *Settings) AsksChallenge(serverName string, alpn []string) bool {
	return len(alpn) == 1 && alpn[0] == acmez.ACMETLS1Protocol && slices.Contains(s.Names, serverName)
}

// AnswerALPN makes the handshake of a client whose hello asks for a challenge, and closes conn.
// With none open, the client gets the alert that the site has for any unknown protocol.
func (m *Manager) AnswerALPN(conn net.Conn) {
	server := tls.Server(conn, &tls.Config{
		NextProtos: []string{"h2"},
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			challenge, err := m.challenges.find(hello.ServerName, protocol.ChallengeTypeTLSALPN01)
			if err != nil {
				return nil, nil //nolint:nilerr // which keeps the outer config
			}
			cert, err := acmez.TLSALPN01ChallengeCert(challenge)
			if err != nil {
				return nil, err
			}
			return &tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{acmez.ACMETLS1Protocol}}, nil
		},
	})
	defer server.Close()
	_ = conn.SetDeadline(time.Now().Add(AnswerTimeout))
	_ = server.Handshake() // the authority reports a failure to whoever ordered
}

// AnswerHTTP answers r and returns true if it asks for an open challenge.
func (m *Manager) AnswerHTTP(w http.ResponseWriter, r *http.Request) bool {
	token, ok := strings.CutPrefix(r.URL.Path, HTTPPath)
	if !ok || r.Method != http.MethodGet {
		return false
	}
	challenge, err := m.challenges.find((&url.URL{Host: r.Host}).Hostname(), protocol.ChallengeTypeHTTP01)
	if err != nil || challenge.Token != token {
		return false
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, challenge.KeyAuthorization)
	return true
}
