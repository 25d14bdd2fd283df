// Package mask tests what a censor's probe can learn, with real nginx as the site.
//
//	client ---- veth ---- edge: mmgate on :443, nginx on 127.0.0.1:8443, a DC on 127.0.0.1:4430
package mask

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	gatewayAddr = lab.Edge4 + ":443"
	localSite   = "127.0.0.1:8443"
	localMask   = `mask = "` + localSite + `"` + "\n"
)

var alice = mt.Secret("alice")

type rig struct{ *testbed.Bed }

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{testbed.New(t).WithTelegram()}
}

// config takes more lines for [[listen]], and for [mtproto] and any table after it.
func config(listen, mtproto string) string {
	if !strings.Contains(mtproto, "modes =") {
		mtproto = "modes = [\"tls\"]\n" + mtproto
	}
	return testbed.Config{Listen: listen, MTProto: mtproto, Users: testbed.Secrets("alice")}.String()
}

func (w *rig) start(listen, mtproto string) { w.Run(config(listen, mtproto)) }

// server is an nginx server whose page is its name and the visitor's address.
func (w *rig) server(name, directives string, moreNames ...string) string {
	dir := lab.Dir(w.T)
	cert, key := fake.Certificate(w.T, append([]string{name}, moreNames...)...)
	return fmt.Sprintf(`server { %s
		ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.2 TLSv1.3; reset_timedout_connection on;
		location / { return 200 "%s $remote_addr"; }
		location /reset { return 444; }
	}`, directives, lab.WriteFile(w.T, dir, "cert.pem", string(cert)), lab.WriteFile(w.T, dir, "key.pem", string(key)), name)
}

// manyNames makes a certificate larger by about 16 bytes each.
func manyNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("n%04d.example", i))
	}
	return names
}

func (w *rig) nginx(servers string) *lab.Process {
	return w.Edge.Nginx(8443, "http { "+servers+" }")
}

func browser(conn net.Conn, name string) *tls.Conn {
	return tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true})
}

// visit returns the page that a browser gets at addr, or why it got none.
func (w *rig) visit(addr, name string) string {
	conn := browser(w.Client.Dial(addr), name)
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return err.Error()
	}
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	page, _ := io.ReadAll(answer.Body)
	return string(page)
}

// connect proves that alice is served, and returns the answer to her hello.
func (w *rig) connect(o mt.Options) []byte {
	w.T.Helper()
	o.Secret = alice
	conn := mt.Connect(w.T, w.Client.Dial(gatewayAddr), o)
	defer conn.Close()
	return conn.Hello
}
