package tagged

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// startWithTwoAddresses gives DC 203 another address, ahead of the bed's DC.
func startWithTwoAddresses(b *testbed.Bed, first string) {
	b.Run(testbed.Config{DCs: fmt.Sprintf("203 = [%q, %q]", first, testbed.DCAddr), Users: testbed.Secrets("alice")}.String())
}

func TestADirectAddressThatAcceptsAndStaysSilentIsLeftOut(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	silent := fake.Serve(t, b.Edge.Listen("127.0.0.1:5203"), func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	startWithTwoAddresses(b, silent.Addr())
	lab.Eventually(t, "a client to be answered", func() bool {
		c, err := mt.Handshake(b.Client.Dial(edge4), mt.Options{Secret: alice, DC: -203})
		lab.Check(t, err)
		defer c.Close()
		c.SetDeadline(time.Now().Add(time.Second))
		return c.Echo(64) == nil
	})
	b.WaitLog("accepts connections and does not answer")
	for range 5 {
		mt.Connect(t, b.Client.Dial(edge4), mt.Options{Secret: alice, DC: 203})
	}
}

func TestAClientThatAsksNothingDoesNotTakeAnAddressOut(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	good := fake.NewDC(t, b.Edge.Listen("127.0.0.1:5203"))
	startWithTwoAddresses(b, good.Addr())
	_, err := mt.Handshake(b.Client.Dial(edge4), mt.Options{Secret: alice, DC: 203, Mode: mt.Secure})
	lab.Check(t, err)
	lab.EventuallyEqual(t, "the client and the gateway's probe", 2, good.Visits.Len)
	mt.Connect(t, b.Client.Dial(edge4), mt.Options{Secret: alice, DC: 203})
	if n := b.DC.Visits.Len(); n != 0 {
		t.Errorf("the second address had %d visits", n)
	}
}
