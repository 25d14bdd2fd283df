package soak

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/webapp"
)

// The clients in this file speak real TLS.

var sitePage = mt.Pattern(40_000)

func (w *rig) overTLS(conn net.Conn) *tls.Conn {
	return tls.Client(conn, &tls.Config{RootCAs: w.ca.Pool, ServerName: mt.Domain})
}

func (w *rig) tlsClient(conn net.Conn, random *rand.Rand) (client, error) {
	return w.plainClient(w.overTLS(conn), random)
}

func (w *rig) visitor(conn net.Conn, _ *rand.Rand) (client, error) {
	secure := w.overTLS(conn)
	answers := bufio.NewReader(secure)
	return client{exchange: func() error {
		if _, err := io.WriteString(secure, "GET /page.bin HTTP/1.1\r\nHost: "+mt.Domain+"\r\n\r\n"); err != nil {
			return err
		}
		response, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		switch {
		case err != nil:
			return err
		case response.StatusCode != http.StatusOK:
			return fmt.Errorf("%w: %s", errLost, response.Status)
		case !bytes.Equal(body, sitePage):
			return errors.New("the page differs")
		}
		return nil
	}}, nil
}

func (w *rig) webClient(conn net.Conn, random *rand.Rand) (client, error) {
	user := random.IntN(users)
	transport := webapp.Transport(w.Client, "", lab.Edge4+":443", w.ca.Pool)
	unused := make(chan net.Conn, 1)
	unused <- conn
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		select {
		case conn := <-unused:
			return conn, nil
		default:
			return nil, errLost
		}
	}
	session := webapp.NewClient(transport, w.webPages[user])
	c := client{leave: func() {
		session.Delete()
		session.Stop()
	}}
	app, err := session.Start()
	if err != nil {
		return c, errors.Join(errLost, err)
	}
	stream := webStream{app.Open()}
	telegram, err := mt.Handshake(stream, mt.Options{Secret: mt.Secret(user), Mode: mt.Secure, Coalesce: true})
	c.exchange = func() error {
		return errors.Join(stream.SetDeadline(time.Now().Add(lab.Patience)), someTraffic(telegram, random))
	}
	return c, err
}

// webStream marks its errors as losses, since a session can end in many ways.
type webStream struct{ net.Conn }

func (s webStream) Read(b []byte) (int, error)  { return asLoss(s.Conn.Read(b)) }
func (s webStream) Write(b []byte) (int, error) { return asLoss(s.Conn.Write(b)) }

func asLoss(n int, err error) (int, error) {
	if err != nil {
		err = errors.Join(errLost, err)
	}
	return n, err
}
