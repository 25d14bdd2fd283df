package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	dialTimeout = 2 * time.Second
	poolSize    = maxInFlight + 4 // claims never take the connections of rounds and reports
	noRetries   = -1              // the next round is the retry
)

// go-redis would write every failed dial to standard error. Status reports them once.
var quiet = sync.OnceFunc(logging.Disable)

// newClient also returns the URL without its secrets.
func newClient(text, caFile string) (_ redis.UniversalClient, server string, err error) {
	quiet()
	u, err := url.Parse(text)
	if err != nil {
		return nil, "", errors.New("fleet.redis is not a URL; percent-encode a password's special characters")
	}
	server = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	scheme, kind, _ := strings.Cut(u.Scheme, "+")
	query := u.Query()
	secure, err := tlsConfig(scheme == "rediss", caFile, query)
	if err != nil {
		return nil, "", err
	}
	u.Scheme, u.RawQuery = scheme, query.Encode()

	open := map[string]func(string, *tls.Config) (redis.UniversalClient, error){
		"": oneServer, "sentinel": sentinel, "cluster": cluster,
	}[kind]
	if open == nil {
		return nil, "", errors.New("fleet.redis must start with redis://, redis+sentinel://, redis+cluster:// or unix://, with rediss for TLS")
	}
	client, err := open(u.String(), secure)
	if err != nil {
		return nil, "", fmt.Errorf("fleet.redis: %s", strings.TrimPrefix(err.Error(), "redis: "))
	}
	return client, server, nil
}

// tlsConfig takes its own option out of the query. Without that option each
// server is checked against the address that it was dialled at.
func tlsConfig(on bool, caFile string, query url.Values) (*tls.Config, error) {
	name := query.Get("tls_server_name")
	query.Del("tls_server_name")
	switch {
	case query.Has("skip_verify"):
		return nil, errors.New("fleet.redis: users' secrets go to this server, so skip_verify is refused; set fleet.ca_file")
	case !on && (caFile != "" || name != ""):
		return nil, errors.New("fleet.ca_file and tls_server_name need TLS; start fleet.redis with rediss")
	case !on:
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: name}
	if caFile != "" {
		pem, err := readCAFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("fleet.ca_file: %w", err)
		}
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("fleet.ca_file: %s holds no PEM certificate", caFile)
		}
	}
	return c, nil
}

func readCAFile(path string) ([]byte, error) {
	const most = 4 << 20
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	pem, err := io.ReadAll(io.LimitReader(f, most+1))
	if len(pem) > most {
		return nil, fmt.Errorf("%s is larger than 4 MiB; check that it is the right file", path)
	}
	return pem, err
}

func oneServer(text string, secure *tls.Config) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(text)
	if err != nil {
		return nil, err
	}
	o.TLSConfig, o.Protocol, o.DisableIdentity, o.ContextTimeoutEnabled = secure, 2, true, true
	o.DialTimeout, o.ReadTimeout, o.PoolSize, o.MaxRetries, o.DialerRetries = dialTimeout, timeout, poolSize, noRetries, 1
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(o), nil
}

func sentinel(text string, secure *tls.Config) (redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(text)
	if err != nil {
		return nil, err
	}
	if o.MasterName == "" {
		return nil, errors.New("add ?master_name=NAME, the name that the Sentinels know the master by")
	}
	o.TLSConfig, o.Protocol, o.DisableIdentity, o.ContextTimeoutEnabled = secure, 2, true, true
	o.DialTimeout, o.ReadTimeout, o.PoolSize, o.MaxRetries, o.DialerRetries = dialTimeout, timeout, poolSize, noRetries, 1
	o.RouteByLatency, o.RouteRandomly, o.ReplicaOnly = false, false, false
	return redis.NewFailoverClient(o), nil
}

func cluster(text string, secure *tls.Config) (redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(text)
	if err != nil {
		return nil, err
	}
	o.TLSConfig, o.Protocol, o.DisableIdentity, o.ContextTimeoutEnabled = secure, 2, true, true
	o.DialTimeout, o.ReadTimeout, o.PoolSize, o.MaxRetries, o.DialerRetries = dialTimeout, timeout, poolSize, noRetries, 1
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.DisableRoutingPolicies = true
	return redis.NewClusterClient(o), nil
}
