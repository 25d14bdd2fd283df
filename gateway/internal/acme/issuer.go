package acme

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	protocol "github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	orderTimeout  = 5 * time.Minute
	pollTimeout   = time.Minute // for the authority's verdict on a challenge
	adviceTimeout = 10 * time.Second
)

// issuer is certmagic, set up to contact one authority and write to one folder.
type issuer struct {
	acme  *certmagic.ACMEIssuer
	cache *certmagic.Cache // stays empty
}

func newIssuer(o Options, log *slog.Logger, challenges *challenges) *issuer {
	logger := zap.New(zapcore.NewCore(
		zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", ConsoleSeparator: " "}),
		zapcore.AddSync(debugWriter{log}), zap.InfoLevel))
	var config *certmagic.Config
	cache := certmagic.NewCache(certmagic.CacheOptions{
		Logger:           logger,
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return config, nil },
	})
	config = certmagic.New(cache, certmagic.Config{
		Logger: logger, Issuers: []certmagic.Issuer{}, // nil would stand for Let's Encrypt
		Storage: &storage{Storage: &certmagic.FileStorage{Path: o.Dir}, challenges: challenges},
	})
	template := certmagic.ACMEIssuer{
		CA: o.Directory, TestCA: o.Directory, Email: o.Email, Agreed: true, Logger: logger, CertObtainTimeout: pollTimeout,
		DisableHTTPChallenge: o.HTTPAddr == "", DisableTLSALPNChallenge: o.ALPNAddr == "",
	}
	// certmagic listens for a challenge itself unless it finds the address taken, so it is given ours.
	// It takes one host for both kinds, and a port that is taken at one address is taken for the wildcard.
	httpHost, httpPort, _ := net.SplitHostPort(o.HTTPAddr)
	alpnHost, alpnPort, _ := net.SplitHostPort(o.ALPNAddr)
	if httpHost == alpnHost || o.HTTPAddr == "" {
		template.ListenHost = alpnHost
	} else if o.ALPNAddr == "" {
		template.ListenHost = httpHost
	}
	template.AltHTTPPort, _ = strconv.Atoi(httpPort)
	template.AltTLSALPNPort, _ = strconv.Atoi(alpnPort)
	return &issuer{acme: certmagic.NewACMEIssuer(config, template), cache: cache}
}

func (i *issuer) close() { i.cache.Stop() }

// order returns a new key and its certificate chain, as PEM.
func (i *issuer) order(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	key, err := certmagic.DefaultKeyGenerator.GenerateKey()
	if err != nil {
		return nil, err
	}
	keyPEM, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{name}}, key)
	if err != nil {
		return nil, err
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	const interactive = false
	if err := i.acme.PreCheck(ctx, []string{name}, interactive); err != nil {
		return nil, fmt.Errorf("%w; list a public name in tls.acme", err)
	}
	issued, err := i.acme.Issue(ctx, request)
	if err != nil {
		return nil, explain(err, name)
	}
	return append(keyPEM, issued.Certificate...), nil
}

// advisesRenewal asks the authority (RFC 9773), which moves the time forward before it revokes a certificate.
func (i *issuer) advisesRenewal(ctx context.Context, cert *tls.Certificate) bool {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	info, err := i.acme.GetRenewalInfo(ctx, certmagic.Certificate{Certificate: *cert})
	window := info.SuggestedWindow
	return err == nil && info.HasWindow() && time.Since(window.Start) > window.End.Sub(window.Start)/2
}

// explain returns an error that reads "cause; fix", on one line.
func explain(err error, name string) error {
	cause, fix := err.Error(), "let this host reach tls.acme_directory"
	if problem, ok := errors.AsType[protocol.Problem](err); ok {
		cause = "the authority says: " + problem.Detail
		switch problem.Type {
		case protocol.ProblemTypeRateLimited:
			fix = "wait until the time that it names"
		case protocol.ProblemTypeServerInternal:
			fix = "wait until it works again"
		case protocol.ProblemTypeRejectedIdentifier, protocol.ProblemTypeInvalidContact, protocol.ProblemTypeExternalAccountRequired:
			fix = "check tls.acme, tls.acme_email and tls.acme_directory"
		case protocol.ProblemTypeCAA:
			fix = "allow this authority in the domain's CAA record"
		default:
			fix = "point the DNS records of " + name + ` at this host and open port 443 (behind a CDN, port 80 with protocol = "http")`
		}
	}
	cause = strings.ReplaceAll(strings.Join(strings.Fields(cause), " "), "; ", ", ")
	return fmt.Errorf("%.500s; %s, then run mmgate reload to try again", cause, fix)
}

// storage is certmagic's folder. It diverts the challenges, which certmagic stores for other servers to find.
type storage struct {
	certmagic.Storage
	challenges *challenges
}

func challengeName(key string) (name string, ok bool) {
	return strings.TrimSuffix(path.Base(key), ".json"), path.Base(path.Dir(key)) == "challenge_tokens"
}

func (s *storage) Store(ctx context.Context, key string, value []byte) error {
	if name, ok := challengeName(key); ok {
		return s.challenges.publish(ctx, name, value)
	}
	return s.Storage.Store(ctx, key, value)
}

func (s *storage) Delete(ctx context.Context, key string) error {
	if name, ok := challengeName(key); ok {
		s.challenges.withdraw(ctx, name)
		return nil
	}
	return s.Storage.Delete(ctx, key)
}

// Lock and Unlock have nothing to do, since the keeper holds a lock on the whole folder.
func (*storage) Lock(context.Context, string) error   { return nil }
func (*storage) Unlock(context.Context, string) error { return nil }

// debugWriter passes certmagic's lines to our log. The keeper reports each outcome itself.
type debugWriter struct{ log *slog.Logger }

func (w debugWriter) Write(line []byte) (int, error) {
	w.log.Debug("acme", "detail", strings.TrimSpace(string(line)))
	return len(line), nil
}
