package lab_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestBothNATsHideTheirInsides(t *testing.T) {
	t.Parallel()
	internet := lab.NewInternet(t)
	vm := internet.CloudVM()
	phone, public := internet.Subscriber(lab.MobilePath)
	fake.NewBanner(t, vm.Listen(lab.Private4+":80"))
	fake.NewBanner(t, internet.Listen(lab.Server4+":80"))
	if seen := fake.ReadBanner(t, vm.Dial(lab.Server4+":80")); !strings.HasPrefix(seen, lab.Edge4+":") {
		t.Errorf("the internet sees the VM as %s", seen)
	}
	conn := phone.Dial(lab.Edge4 + ":80")
	if seen := fake.ReadBanner(t, conn); !strings.HasPrefix(seen, public+":") {
		t.Errorf("the VM sees the phone as %s, want %s", seen, public)
	}

	began := time.Now()
	lab.Check(t, fake.RoundTrip(conn, []byte("x")))
	if took := time.Since(began); took < lab.MobilePath.RoundTrip*9/10 {
		t.Errorf("a round trip took %v", took)
	}

	// Only a full segment discovers the MTU, and an echo may come back in small ones.
	download := mt.Pattern(20_000)
	fake.Serve(t, vm.Listen(lab.Private4+":81"), func(conn net.Conn) { _, _ = conn.Write(download) })
	lab.Check(t, fake.Expect(phone.Dial(lab.Edge4+":81"), download))
	lab.WantText(t, vm.Sh("ip route get "+public), "mtu 1280")
	lab.Check(t, fake.RoundTrip(conn, download))
}

func TestAPathLosesPackets(t *testing.T) {
	t.Parallel()
	a, b := lab.NewHost(t), lab.NewHost(t)
	_, far := lab.LinkOver(lab.Path{LossPercent: 50, MTU: 1500}, a, b, "10.0.0.0/24")
	receiver, sender := b.ListenUDP(far.IP4+":9"), a.DialUDP(far.IP4+":9")
	const batch = 60
	send := func(mark byte) {
		_, err := sender.Write([]byte{mark})
		lab.Check(t, err)
	}
	// Datagrams keep their order, so once a mark has come through, all that was sent before it is over.
	arrived := map[byte]int{}
	sendUntilOneArrives := func(mark byte) {
		lab.Eventually(t, "a datagram to arrive", func() bool {
			send(mark)
			receiver.SetDeadline(time.Now().Add(10 * time.Millisecond))
			for datagram := make([]byte, 1); ; arrived[datagram[0]]++ {
				if _, err := receiver.Read(datagram); err != nil {
					return arrived[mark] > 0
				}
			}
		})
	}
	sendUntilOneArrives('a') // the kernel drops a backlog that waits for ARP
	for range batch {
		send('b')
	}
	sendUntilOneArrives('c')
	if arrived['b'] == 0 || arrived['b'] == batch {
		t.Errorf("%d of %d datagrams arrived", arrived['b'], batch)
	}
}

func TestAHostVanishesAndReappears(t *testing.T) {
	t.Parallel()
	for _, addrs := range [][]string{nil, {lab.Client4}} {
		client, edge := lab.Pair(t)
		fake.NewEcho(t, client.Listen(":80"))
		var conn net.Conn = edge.Dial(lab.Client4 + ":80")
		reappear := client.Vanish(addrs...)
		conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
		if err := fake.RoundTrip(conn, []byte("x")); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%v: got %v from a host that has vanished", addrs, err)
		}
		reappear()
		fake.NewEcho(t, client.Listen(":81"))
		lab.Check(t, fake.RoundTrip(edge.Dial(lab.Client4+":81"), []byte("x")))
	}
}
