package hop

import (
	"crypto/tls"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

var dates = regexp.MustCompile(`(Date|Last-Modified|Etag): .*`)

// Each request ends in an answer only if the far end does not wait for more bytes.
func TestAnyoneElseGetsTheSiteAsWithoutTheFeature(t *testing.T) {
	r := newRig(t)
	const get = "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
	requests := []string{"x\n", "GET / HTTP/1.0\r\n\r\n", get + "\r\n", get + "Authorization: Bearer " + strings.Repeat("A", 43) + "\r\n\r\n"}
	visit := func() (answers []string) {
		for _, request := range requests {
			conn := tls.Client(r.Edge.Dial(far443), &tls.Config{ServerName: mt.Domain, RootCAs: r.ca.Pool, NextProtos: []string{"http/1.1"}})
			_, err := io.WriteString(conn, request)
			lab.Check(t, err)
			answer, err := io.ReadAll(conn)
			lab.Check(t, err)
			answers = append(answers, dates.ReplaceAllString(string(answer), ""))
		}
		h2 := tls.Client(r.Edge.Dial(far443), &tls.Config{ServerName: mt.Domain, RootCAs: r.ca.Pool, NextProtos: []string{"h2"}})
		settings := make([]byte, 9) // the server speaks first
		_, err := io.ReadFull(h2, settings)
		lab.Check(t, err)
		return append(answers, string(settings))
	}
	r.configureFar()
	r.far.Start()
	with := visit()
	r.farSecrets = nil
	r.configureFar()
	r.far.Cmd("reload")
	for i, without := range visit() {
		if with[i] != without || without == "" {
			t.Errorf("visit %d got %q with [hop], and %q without", i, with[i], without)
		}
	}
	lab.WantText(t, with[3], "the operator's site")
}

func TestAnImpostorLearnsNothingAndCannotPassTheProofOn(t *testing.T) {
	r := newRig(t)
	pair, err := tls.LoadX509KeyPair(r.cert.CertFile, r.cert.KeyFile)
	lab.Check(t, err)
	type visit struct {
		token, rest string
		resumed     bool
	}
	visits := make(chan visit, 2)
	impostor := func(w http.ResponseWriter, request *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nEtag: \""+strings.Repeat("A", 43)+"\"\r\n\r\n")
		rest, _ := io.ReadAll(buffered) // until the inner edge hangs up
		visits <- visit{request.Header.Get("Authorization"), string(rest), request.TLS.DidResume}
	}
	ln := tls.NewListener(r.far.Edge.Listen(farIP+":444"), &tls.Config{Certificates: []tls.Certificate{pair}})
	go func() { _ = http.Serve(ln, http.HandlerFunc(impostor)) }() // until the test closes ln
	r.backends = []string{farIP + ":444"}
	r.pool += "health = \"off\"\nmax_fails = 0"
	r.start()

	for i := range cap(visits) {
		if r.Serves(mt.Secret("alice")) {
			t.Fatal("alice was served")
		}
		v := <-visits
		if v.rest != "" || v.resumed != (i > 0) {
			t.Errorf("connection %d: the impostor saw %+v, want no user's bytes, and resumption after the first", i, v)
		}
		conn := tls.Client(r.Edge.Dial(far443), &tls.Config{ServerName: mt.Domain, RootCAs: r.ca.Pool})
		_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\nAuthorization: "+v.token+"\r\n\r\n")
		lab.Check(t, err)
		answer, err := io.ReadAll(conn)
		lab.Check(t, err)
		lab.WantText(t, string(answer), "the operator's site")
	}
	r.WaitLog("proof of the secret is wrong")
}
