package tlsconn

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configs(t testing.TB) (client, server *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	return &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}},
		&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}

// connect makes a TLS 1.3 handshake in memory.
func connect(t testing.TB, clientConfig, serverConfig *tls.Config) (client, server *Conn) {
	var worker Worker
	progress := make(chan Progress)
	report := func(p Progress) { progress <- p }
	var output []byte
	step := func(h *Handshake) *Conn {
		h.Step(output)
		p := <-progress
		check(t, p.Err)
		output = p.Output
		return p.Conn
	}
	dialling, answering := worker.Client(clientConfig, report), worker.Server(serverConfig, report)
	step(dialling)
	step(answering)
	return step(dialling), step(answering)
}

func TestAStreamMayBeCutAtAnyByte(t *testing.T) {
	clientConfig, serverConfig := configs(t)
	for cut := 0; ; cut++ {
		client, server := connect(t, clientConfig, serverConfig)
		wire, err := client.Seal(nil, []byte("one "), false)
		check(t, err)
		wire, err = client.Seal(wire, []byte("two"), true)
		check(t, err)
		if cut == len(wire) {
			return
		}
		got, err := server.Open(nil, wire[:cut])
		check(t, err)
		clear(wire[:cut]) // as the loop reuses its buffer
		got, err = server.Open(got, wire[cut:])
		if string(got) != "one two" || !errors.Is(err, io.EOF) {
			t.Fatalf("cut at %d: got %q and %v", cut, got, err)
		}
	}
}

func TestPartialRecordsOfTwoConnectionsStayApart(t *testing.T) {
	clientConfig, serverConfig := configs(t)
	var servers [2]*Conn
	var sent, wires, got [2][]byte
	for i := range servers {
		client, server := connect(t, clientConfig, serverConfig)
		servers[i], sent[i] = server, bytes.Repeat([]byte{byte(i)}, 300_000)
		wire, err := client.Seal(nil, sent[i], false)
		check(t, err)
		wires[i] = wire
	}
	for len(wires[0])+len(wires[1]) > 0 {
		for i, server := range servers {
			n := min(len(wires[i]), 5000+30_000*i)
			plain, err := server.Open(got[i], wires[i][:n])
			check(t, err)
			got[i], wires[i] = plain, wires[i][n:]
		}
	}
	if !bytes.Equal(got[0], sent[0]) || !bytes.Equal(got[1], sent[1]) {
		t.Errorf("the streams differ; they have %d and %d bytes", len(got[0]), len(got[1]))
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// This fails if a release of Go has changed the buffers that buffers.go releases.
func TestMemoryOfAnIdleConnection(t *testing.T) {
	const count, most = 100, 5000
	clientConfig, serverConfig := configs(t)
	clientConfig.DynamicRecordSizingDisabled = true
	servers, before := make([]*Conn, count), liveHeap()
	for i := range servers {
		client, server := connect(t, clientConfig, serverConfig)
		wire, err := client.Seal(nil, make([]byte, 40_000), false)
		check(t, err)
		_, err = server.Open(nil, wire)
		check(t, err)
		servers[i] = server
	}
	if each := (liveHeap() - before) / count; each > most {
		t.Errorf("an idle connection holds %d bytes, want at most %d", each, most)
	}
	runtime.KeepAlive(servers)
}

func TestACancelledHandshakeLeavesNoGoroutine(t *testing.T) {
	clientConfig, _ := configs(t)
	var worker Worker
	reported := make(chan Progress)
	h := worker.Client(clientConfig, func(p Progress) { reported <- p })
	h.Step(nil)
	<-reported
	suspended := func() bool {
		stacks := make([]byte, 1<<20)
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*Handshake).run"))
	}
	if !suspended() {
		t.Fatal("the handshake does not wait for the server")
	}
	h.Cancel()
	for deadline := time.Now().Add(20 * time.Second); suspended(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the handshake still waits")
		}
	}
}

func TestAPanicInAHandshakeIsReported(t *testing.T) {
	clientConfig, _ := configs(t)
	var worker Worker
	reported := make(chan Progress)
	report := func(p Progress) { reported <- p }
	dialling := worker.Client(clientConfig, report)
	defer dialling.Cancel()
	dialling.Step(nil)
	buggy := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("a bug") }}
	worker.Server(buggy, report).Step((<-reported).Output)
	if p := <-reported; !strings.HasPrefix(p.Panic, "a bug") || p.Conn != nil {
		t.Errorf("the handshake reported %+v", p)
	}
}
