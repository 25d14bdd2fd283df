package doctor

import (
	"strings"
	"testing"

	"mmgate/test/internal/fake"
)

func TestAWildcardDomainNeedsItsDNSAndItsCertificate(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	fake.NewSite(t, w.Edge.Listen("127.0.0.1:8443"))
	w.configure(strings.Replace(mtproto("workers", "127.0.0.1:8443"), `domain = "`, `domain = "*.`, 1) + workers(""))
	w.doctor().
		wantOnly("fail mask", "does not resolve", "add a DNS record for *.").
		want("fail mask", "certificate does not cover", "with one certificate")
}
