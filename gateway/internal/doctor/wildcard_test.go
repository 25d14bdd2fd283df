package doctor

import (
	"crypto/x509"
	"errors"
	"net/netip"
	"testing"
)

const wildName, wildDomain = "cdn1.example.org", "example.org"

// answering returns a lookup that fails for a name that it lacks.
func answering[T any](answers map[string]T) func(string) (T, error) {
	return func(name string) (T, error) {
		answer, ok := answers[name]
		if !ok {
			return answer, errors.New("no such name")
		}
		return answer, nil
	}
}

func TestWildcardDNS(t *testing.T) {
	here, there := []netip.Addr{netip.MustParseAddr("192.0.2.1")}, []netip.Addr{netip.MustParseAddr("192.0.2.2")}
	for want, records := range map[Status]map[string][]netip.Addr{
		OK:      {wildName: here, wildDomain: here},
		Warning: {wildName: there, wildDomain: here},
		Failure: {wildDomain: here},
	} {
		if got := checkWildcardDNS(wildName, wildDomain, answering(records)); got.Status != want {
			t.Errorf("%+v, want %s", got, want)
		}
	}
}

func TestWildcardCertificate(t *testing.T) {
	bare := &x509.Certificate{Raw: []byte{1}, DNSNames: []string{wildDomain}}
	both := &x509.Certificate{Raw: []byte{2}, DNSNames: []string{wildDomain, "*." + wildDomain}}
	for _, c := range []struct {
		want  Status
		certs map[string]*x509.Certificate
	}{
		{OK, map[string]*x509.Certificate{wildName: both, wildDomain: both}},
		{Warning, map[string]*x509.Certificate{wildName: both, wildDomain: bare}},
		{Failure, map[string]*x509.Certificate{wildName: bare, wildDomain: bare}},
		{Failure, map[string]*x509.Certificate{wildDomain: bare}},
	} {
		if got := checkWildcardCertificate(wildName, wildDomain, answering(c.certs)); got.Status != c.want {
			t.Errorf("%+v, want %s", got, c.want)
		}
	}
}
