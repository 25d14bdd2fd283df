package tls

import (
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// eachPath runs a test with TLS at the client, at the backend, and at both. open makes a connection, and returns its two ends.
func eachPath(t *testing.T, test func(t *testing.T, r *rig, open func() (client, server net.Conn))) {
	eachPathWith(t, "", test)
}

// eachPathWith is eachPath with more settings for the listener.
func eachPathWith(t *testing.T, listener string, test func(t *testing.T, r *rig, open func() (client, server net.Conn))) {
	t.Parallel()
	for _, path := range []struct {
		name           string
		client, server bool
	}{{"client", true, false}, {"backend", false, true}, {"both", true, true}} {
		t.Run(path.name, func(t *testing.T) {
			r := newRig(t)
			config, backend := r.terminating("", ""), serverConfig(r.site)
			switch {
			case !path.server:
				backend = nil
			case path.client:
				config = r.terminating("", "tls = true\n"+r.trusting())
			default:
				config = r.encrypting(r.trusting(), backendAddr)
			}
			accept := r.accepting(backend)
			r.Run(strings.Replace(config, "[[listen]]\n", "[[listen]]\n"+listener+"\n", 1))
			test(t, r, func() (client, server net.Conn) {
				if path.client {
					return r.connect(r.clientConfig()), accept()
				}
				return r.Client.Dial(front), accept()
			})
		})
	}
}

// bothWays calls f with each end of a new connection as the sender.
func bothWays(open func() (client, server net.Conn), f func(sender, receiver net.Conn)) {
	f(open())
	client, server := open()
	f(server, client)
}

func randomText(size int) string {
	text := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(text) // it never fails
	return string(text)
}

func TestEachDirectionEndsCleanlyOnItsOwn(t *testing.T) {
	large := randomText(3 << 20) // more than the sockets hold, so that the gateway must wait for room
	eachPath(t, func(t *testing.T, r *rig, open func() (client, server net.Conn)) {
		bothWays(open, func(first, second net.Conn) {
			for _, pair := range [][2]net.Conn{{first, second}, {second, first}} {
				sent := make(chan error, 1)
				go func() {
					_, err := io.WriteString(pair[0], large)
					if err == nil {
						err = endWriting(pair[0])
					}
					sent <- err
				}()
				time.Sleep(50 * time.Millisecond) // a reader that is late
				wantStream(t, pair[1], large, io.EOF)
				lab.Check(t, <-sent)
			}
		})
		r.WaitMetric(0, "mmgate_connections")
		want(t, "refusals", r.Metric("mmgate_refused_total"), 0)
	})
}

func TestWithoutHalfCloseBothSidesGetCloseNotify(t *testing.T) {
	eachPathWith(t, "half_close = false", func(t *testing.T, r *rig, open func() (client, server net.Conn)) {
		bothWays(open, func(sender, receiver net.Conn) {
			send(t, sender, "goodbye")
			lab.Check(t, endWriting(sender))
			wantStream(t, receiver, "goodbye", io.EOF)
			wantStream(t, sender, "", io.EOF) // though the receiver lingers
		})
		r.WaitMetric(0, "mmgate_connections")
		want(t, "refusals", r.Metric("mmgate_refused_total"), 0)
	})
}

func TestAStreamThatIsCutShortEndsInAReset(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig, open func() (client, server net.Conn)) {
		truncated, broken := 0, 0
		for name, cut := range map[string]func(*net.TCPConn){
			"reset":       func(c *net.TCPConn) { reset(t, c) },
			"bare FIN":    func(c *net.TCPConn) { c.CloseWrite(); truncated++ },
			"half record": func(c *net.TCPConn) { send(t, c, "\x17\x03\x03\x00\x40half"); c.CloseWrite(); truncated++ },
			"bad record":  func(c *net.TCPConn) { send(t, c, "\x17\x03\x03\x00\x20"+randomText(32)); broken++ },
		} {
			t.Log(name)
			bothWays(open, func(sender, receiver net.Conn) {
				send(t, receiver, "ready")
				lab.Check(t, fake.Expect(sender, []byte("ready")))
				send(t, sender, "so far")
				if _, secure := sender.(*tls.Conn); secure || name == "reset" {
					cut(socketOf(sender))
					wantReset(t, receiver, "so far")
				}
			})
		}
		r.WaitRefused(truncated, "tls_truncated")
		r.WaitRefused(broken, "tls_error")
	})
}

// Such a client has not read its session ticket, so its kernel follows close_notify with a reset.
func TestAClientThatOnlySendsGetsItsWholeStreamThrough(t *testing.T) {
	r := newRig(t)
	accept := r.accepting(nil)
	r.Run(r.terminating("", ""))
	for range 10 {
		client := r.connect(r.clientConfig())
		send(t, client, "one log line")
		lab.Check(t, client.CloseWrite())
		reset(t, socketOf(client))
		wantStream(t, accept(), "one log line", io.EOF)
	}
}

// dribble writes a few bytes at a time, so that records and their headers arrive in pieces.
type dribble struct{ net.Conn }

func (d dribble) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; rest = rest[min(len(rest), 7):] {
		if _, err := d.Conn.Write(rest[:min(len(rest), 7)]); err != nil {
			return 0, err
		}
		time.Sleep(50 * time.Microsecond)
	}
	return len(b), nil
}

func TestRecordsMayArriveInPieces(t *testing.T) {
	r := newRig(t)
	fake.NewEcho(t, r.Edge.Listen(backendAddr))
	r.Run(r.terminating(`handshake_timeout = "1m"`, ""))
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config := r.clientConfig()
		config.MaxVersion = version
		lab.Check(t, fake.RoundTrip(tls.Client(dribble{r.Client.Dial(front)}, config), []byte(randomText(1500))))
	}
}

// counting counts the bytes on a socket.
type counting struct {
	net.Conn
	received, sent int
}

func (c *counting) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.received += n
	return n, err
}

func (c *counting) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.sent += n
	return n, err
}

func TestRatesAndCountersApplyToTheClientsSocket(t *testing.T) {
	const size, rate = 150_000, 100_000
	r := newRig(t)
	accept := r.accepting(nil)
	log := lab.Dir(t) + "/access.log"
	r.Run(r.terminating(fmt.Sprintf("rate_down = %d\naccess_log = %q", rate, log), ""))
	socket := &counting{Conn: r.Client.Dial(front)}
	client := tls.Client(socket, r.clientConfig())
	send(t, client, "request")
	lab.Check(t, client.CloseWrite())
	server, began := accept(), time.Now()
	wantStream(t, server, "request", io.EOF)
	go func() {
		_, _ = io.WriteString(server, randomText(size)) // the client would miss the bytes
		server.Close()
	}()
	wantStream(t, client, randomText(size), io.EOF)
	if took := time.Since(began); took < 400*time.Millisecond { // at most a second's worth comes at once
		t.Errorf("%d bytes at %d a second took only %v", size, rate, took)
	}
	r.WaitMetric(float64(socket.sent), "mmgate_listener_bytes_total", `direction="up"`)
	r.WaitMetric(float64(socket.received), "mmgate_listener_bytes_total", `direction="down"`)
	lab.Eventually(t, "the access log's line", func() bool { return readFile(t, log) != "" })
	lab.WantText(t, readFile(t, log), "sni="+siteName, "tls=1.3", "outcome=ok", fmt.Sprint("=", socket.received))
}

func TestAnIdleConnectionIsReset(t *testing.T) {
	r := newRig(t)
	accept := r.accepting(nil)
	r.Run(r.terminating(`idle_timeout = "200ms"`, ""))
	wantReset(t, r.connect(r.clientConfig()), "")
	wantReset(t, accept(), "")
	r.WaitRefused(1, "idle")
}

func TestAnUpgradeLeavesTLSConnectionsWithTheOldProcess(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig, open func() (client, server net.Conn)) {
		client, server := open()
		exchange := func(client, server net.Conn) {
			t.Helper()
			send(t, client, "ping")
			lab.Check(t, fake.Expect(server, []byte("ping")))
			send(t, server, "pong")
			lab.Check(t, fake.Expect(client, []byte("pong")))
		}
		exchange(client, server)
		_, answer := r.API(http.MethodPost, "/v1/upgrade", "")
		lab.WantText(t, answer, `"kept_connections":1`, `"moved_connections":0`)
		exchange(open())
		exchange(client, server)
		want(t, "processes", len(r.Pids()), 2)
		client.Close()
		server.Close()
		lab.EventuallyEqual(t, "processes", 1, func() int { return len(r.Pids()) })
	})
}
