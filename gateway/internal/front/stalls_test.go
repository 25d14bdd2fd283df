package front

import (
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
)

// BenchmarkDetector is all that the detector adds to a healthy connection on average, rounds included,
// at 100 connections a second from 10,000 customers. A short connection has no reading, and a long busy one has five.
func BenchmarkDetector(b *testing.B) {
	loop, err := relay.NewLoop(relay.Options{})
	if err != nil {
		b.Fatal(err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer unix.Close(fd)
	for _, readings := range []int{0, 1, 5} {
		b.Run(fmt.Sprint("readings=", readings), func(b *testing.B) {
			now := time.Now()
			clock := func() time.Time { return now }
			detector := blocks.New(slog.New(slog.DiscardHandler), clock, blocks.Settings{Prefix4: 16}.ByPrefix())
			c := &conn{shard: &shard{srv: &Server{Options: Options{Blocks: detector}}, loop: loop}, setup: &setup{}}
			c.listener = &Listener{Listener: &config.Listener{Protocol: config.ProtocolMTProto}}
			c.setup.reader.fd = fd
			for i := 0; b.Loop(); i++ {
				n := i * 7919 % 10000
				c.closed = false
				c.timeHello()
				loop.Cancel(&c.setup.stall.helloTimer)
				f := c.follower(detector.Admitted(netip.AddrFrom4([4]byte{10, byte(n % 50), byte(n >> 8), byte(n)}), "alice", mtproto.TLS))
				if f != nil {
					for range readings {
						f.Expire()
					}
					c.closed = true
					f.Expire()
				}
				if i%500 == 0 {
					now = now.Add(blocks.Interval)
					detector.Judge()
				}
			}
		})
	}
}
