package sockets

import (
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestClientsGetTheListenersCongestionControl(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	// Every kernel has Reno, and lets a namespace choose it.
	b.Edge.Sysctl("net.ipv4.tcp_congestion_control", "reno")
	config := func(line string) string {
		return strings.Replace(testbed.Config{Users: testbed.Secrets("alice")}.String(), "[[listen]]\n", "[[listen]]\n"+line+"\n", 1)
	}
	want := func(name string) {
		t.Helper()
		c := b.Connect(testbed.Direct, "alice")
		defer c.Close()
		if socket := b.Edge.Sh("ss -tin dst " + c.LocalAddr().String()); !strings.Contains(socket, " "+name+" ") {
			t.Fatalf("the client's socket does not use %s:\n%s", name, socket)
		}
	}
	change := func(line, command, name string) {
		t.Helper()
		b.Configure(config(line))
		b.Cmd(command)
		want(name)
	}
	if !strings.Contains(b.Edge.Sh("ip route add 192.0.2.0/24 dev lo congctl bbr && echo found || true"), "found") {
		lab.Missing(t, "BBR", "run modprobe tcp_bbr")
	}
	b.Run(config(""))
	want("bbr")
	change(`congestion_control = "system"`, "reload", "reno")
	change("", "upgrade", "bbr")
	change(`congestion_control = "absent"`, "reload", "reno")
	for where, text := range map[string]string{"the log": b.Log(), "doctor": b.Try("doctor").Output()} {
		if !strings.Contains(text, "modprobe tcp_absent") {
			t.Errorf("%s does not say what to do:\n%s", where, text)
		}
	}
}
