package logs

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestParseSyslog(t *testing.T) {
	for text, want := range map[string]Syslog{
		"server=192.0.2.1":                 {"udp", "192.0.2.1:514", 23, 6, "mmgate", false},
		"server=[2001:db8::1]":             {"udp", "[2001:db8::1]:514", 23, 6, "mmgate", false},
		"tag=a_1, server=logs.example:600": {"udp", "logs.example:600", 23, 6, "a_1", false},
		"server=unix:/dev/log,facility=daemon,severity=warn,nohostname": {"unixgram", "/dev/log", 3, 4, "mmgate", true},
	} {
		if got, err := ParseSyslog(SyslogPrefix + text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"": "not a parameter", "tag=a": "no server", "server=": "not an address", "server=a:0": "not an address",
		"server=udp://a:514": "not an address", "server=unix:log": "full path", "server=a,server=b": "twice",
		"server=a,facility=x": "local7", "server=a,severity=warning": "warn,", "server=a,tag=a b": "up to 32", "server=a,level=1": `"level"`,
	} {
		if _, err := ParseSyslog(SyslogPrefix + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func listenSyslog(t *testing.T, network, address string) net.PacketConn {
	t.Helper()
	conn, err := net.ListenPacket(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func openSyslog(t *testing.T, parameters string) (*AccessSet, *Access) {
	t.Helper()
	set := NewAccessSet(slog.New(slog.DiscardHandler))
	plan, err := set.Prepare([]string{SyslogPrefix + parameters}, Text)
	if err != nil {
		t.Fatal(err)
	}
	plan.Commit()
	t.Cleanup(set.Close)
	return set, plan.Log(SyslogPrefix + parameters)
}

func receive(t *testing.T, conn net.PacketConn) string {
	t.Helper()
	conn.SetDeadline(time.Now().Add(20 * time.Second))
	buffer := make([]byte, 4096)
	n, _, err := conn.ReadFrom(buffer)
	if err != nil {
		t.Fatal(err)
	}
	return string(buffer[:n])
}

func TestEachLineIsOneMessageAndAUsersTextStaysText(t *testing.T) {
	receiver := listenSyslog(t, "udp", "127.0.0.1:0")
	_, access := openSyslog(t, "server="+receiver.LocalAddr().String()+",facility=local0,severity=notice,tag=edge")
	host, _ := os.Hostname()
	message := regexp.MustCompile(`^<133>\w{3} [ \d]\d \d\d:\d\d:\d\d ` + regexp.QuoteMeta(host) + ` edge: time=[^\x00-\x1f]*%s%n[^\x00-\x1f]* outcome=ok$`)
	for range 2 {
		access.Write(&Entry{User: hostile + "\x00\n<0>%s%n", Outcome: "ok"})
	}
	for range 2 {
		if got := receive(t, receiver); !message.MatchString(got) {
			t.Errorf("got %q", got)
		}
	}
}

func TestARestartedReceiverGetsTheNextLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	for _, c := range []struct{ network, prefix, address string }{{"udp", "", "127.0.0.77:0"}, {"unixgram", "unix:", path}} {
		receiver := listenSyslog(t, c.network, c.address)
		address := receiver.LocalAddr().String()
		set, access := openSyslog(t, "nohostname,server="+c.prefix+address)
		send := func(outcome string) {
			access.Write(&Entry{Outcome: outcome})
			<-access.queue.flush(false)
		}
		send("first")
		for lost := range 2 {
			receiver.Close()
			_ = os.Remove(path) // UDP has no file
			for range lost {
				send("lost")
			}
			receiver = listenSyslog(t, c.network, address)
			send("back")
			if got := receive(t, receiver); !regexp.MustCompile(`:\d\d mmgate: .*=back$`).MatchString(got) || set.Dropped() != uint64(lost) {
				t.Errorf("%s: got %q with %d dropped, want %d", c.network, got, set.Dropped(), lost)
			}
		}
		_ = os.Remove(path) // UDP has no file
	}
}

func TestAReceiverThatDoesNotReadHoldsUpNoWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	receiver := listenSyslog(t, "unixgram", path)
	defer receiver.Close()
	set, access := openSyslog(t, "server=unix:"+path)
	const lines = 5000 // more than the socket, a batch and the queue hold
	for range lines {
		access.Write(&Entry{User: strings.Repeat("x", 1000)})
	}
	if set.Dropped() == 0 {
		t.Error("no line was dropped")
	}
}
