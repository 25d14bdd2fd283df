package sockets

import (
	"io"
	"net"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

var socketMemory = regexp.MustCompile(`skmem:\(r(\d+),rb(\d+),t\d+,tb\d+,f\d+,w(\d+)`)

// edgeMemory returns the kernel memory that is queued in the edge's TCP sockets, and the largest
// receive buffer among them.
func edgeMemory(r *relay) (queued, receiveBuffer int) {
	for _, m := range socketMemory.FindAllStringSubmatch(r.Edge.Sh("ss -tm"), -1) {
		received, _ := strconv.Atoi(m[1]) // the pattern has only digits
		buffer, _ := strconv.Atoi(m[2])
		unsent, _ := strconv.Atoi(m[3])
		queued, receiveBuffer = queued+received+unsent, max(receiveBuffer, buffer)
	}
	return queued, receiveBuffer
}

// received is how many bytes conn's kernel has taken, read or not.
func received(t *testing.T, conn net.Conn) (n int64) {
	t.Helper()
	lab.Check(t, control(conn, func(fd int) error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO)
		if err == nil {
			n = int64(info.Bytes_received)
		}
		return err
	}))
	return n
}

// A local stream gets large buffers after 8 MiB at over 130 Mbit/s, so one is short and the other slower.
func TestAStalledTransferHoldsLittleKernelMemoryAndCountsWhatLeft(t *testing.T) {
	t.Parallel()
	t.Run("flat out", func(t *testing.T) { stallAfter(t, 4<<20, "") })
	t.Run("at 60 Mbit/s", func(t *testing.T) { stallAfter(t, 20<<20, "rate_up = \"60Mbit\"\nrate_down = \"60Mbit\"") })
}

func stallAfter(t *testing.T, size int, listener string) {
	eachWay(t, listener, func(t *testing.T, r *relay, f flow) {
		lab.Check(t, f.to.SetReadBuffer(1<<20))
		transfer(t, f, size)
		sent := fill(t, f.from)
		if queued, _ := edgeMemory(r); queued == 0 || queued >= 1e6 {
			t.Errorf("the gateway's sockets hold %d bytes", queued)
		}
		var last int64
		countsWhatLeft := func() bool {
			counted := int64(r.Metric("mmgate_listener_bytes_total", `direction="`+f.name+`"`))
			if counted < last {
				t.Fatalf("the counter fell from %d to %d", last, counted)
			}
			last = counted
			return counted == received(t, f.to)
		}
		lab.Eventually(t, "the count of a stalled transfer", countsWhatLeft)
		_, err := io.CopyN(io.Discard, f.to, sent)
		lab.Check(t, err)
		lab.Eventually(t, "the count of a finished transfer", countsWhatLeft)
	})
}

func TestAUserPaysForWhatTheyReceivedOfAnAbandonedDownload(t *testing.T) {
	t.Parallel()
	b := testbed.EveryPath(t, "")
	b.Start()
	b.AddUser("alice", `"data_quota_bytes": 1000000000`)
	var total int64
	for _, path := range testbed.Paths {
		conn := b.Client.Dial(lab.Addr(lab.Edge4, path.Port))
		lab.Check(t, conn.SetReadBuffer(64<<10))
		c := mt.Connect(t, conn, mt.Options{Secret: mt.Secret("alice"), Mode: path.Mode})
		lab.Check(t, c.AskDownload(16<<20))
		lab.Eventually(t, path.Name+": the bill of a stalled download", func() bool {
			got := received(t, conn)
			return got > 50_000 && b.User("alice").Down == total+got
		})
		total += received(t, conn)
		reset(t, conn)
		b.WaitMetric(0, "mmgate_connections")
		// The window may open by a segment or two between our reading and the reset.
		billed := b.User("alice").Down
		if billed < total || billed > total+64<<10 {
			t.Fatalf("%s: billed %d bytes for %d", path.Name, billed, total)
		}
		total = billed
	}
}

func TestTheTailOfAClosedStreamIsCountedAsItLeaves(t *testing.T) {
	const size = 200_000
	r := newRelay(t, "")
	r.Client.Sysctl("net.ipv4.tcp_rmem", "4096 32768 32768")
	client, backend := r.open()
	lab.Check(t, client.CloseWrite())
	write(t, backend, mt.Pattern(size))
	lab.Check(t, backend.CloseWrite())
	counted := func() int64 { return int64(r.Metric("mmgate_listener_bytes_total", `direction="down"`)) }
	lab.Eventually(t, "a count of the part that has left", func() bool { return counted() > 0 && counted() < size/2 })
	if n, err := io.Copy(io.Discard, client); n != size || err != nil {
		t.Fatalf("got %d bytes, error %v", n, err)
	}
	r.WaitMetric(0, "mmgate_connections")
	lab.EventuallyEqual(t, "the count", size, counted)
}

func TestAFarBackendsWindowIsLeftToGrow(t *testing.T) {
	t.Parallel()
	b, far := testbed.New(t), lab.NewHost(t)
	lab.LinkOver(lab.Path{RoundTrip: 200 * time.Millisecond, MTU: 1500}, b.Edge, far, "10.0.9.0/24")
	r := startRelay(b, far, "")
	client, backend := r.open()
	lab.Eventually(t, "a receive buffer larger than a near backend's", func() bool {
		transfer(t, flow{from: backend, to: client}, 2<<20)
		_, buffer := edgeMemory(r)
		return buffer > 512<<10
	})
}
