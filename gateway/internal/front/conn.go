package front

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/failover"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/users/presence"
)

// conn is one TCP client, from accept to close. Only its loop touches it. Its socket belongs first
// to setup, and then to either pipe or tagged.
type conn struct {
	*shard   // gives loop and srv
	listener *Listener
	client   netip.AddrPort // the PROXY header's source, or else the socket's peer

	setup  *setup
	pipe   relay.Pipe
	tagged *tagged.Client

	meter              // gives lease, backend and record
	pool  *route.Route // the backend's
	slot  limit.Slot   // counts towards the limits for the client's address

	why    reason.Reason // the first cause for which it was refused, masked or cut
	closed bool

	web       bool    // it is a stream of the WEB proxy; see web.go
	appClosed bool    // and the app has ended it
	hop       hopRole // see hop.go
}

// setup is what a conn needs only until its bytes flow. It is then reused, so that an idle
// connection stays small.
type setup struct {
	stage  stage
	reader reader // the client's socket
	dialer dialer // the server's socket

	unbilledUp, unbilledDown int // bytes that moved before there was a backend to bill them to

	// Set in identify.go.
	anonymous bool           // a balancer's health check, whose header names no client
	steered   bool           // it goes to the destination in its header
	local     netip.AddrPort // the address that the client connected to; see localAddr
	port      uint16         // see localPort
	scan      *resolver.Job
	search    resolver.Result
	handshake handshake.State
	account   *presence.Account
	notUser   reason.Reason // why the client is treated as a stranger

	tls   tlsSetup   // see tls.go
	stall stallSetup // see stalls.go

	adTag [16]byte // the one that an inner edge has sent

	serverName string // of the hello, once the rules have read it

	// Set in connect.go.
	walk     route.Walk
	dc       telegram.Route
	path     *egress.Path     // the only way to the DC, if the dialer takes it
	failover *failover.Search // otherwise
	site     *mask.Site
}

// stage is a connection's place in step.
type stage uint8

const (
	// stop is not a stage. A stage returns it when it waits for an event, or has closed the
	// connection, or has handed it to the relay.
	stop stage = iota
	stageSender
	stageHeader
	stageAddress
	stageChallenge
	stageHandshake
	stageWebOpening
	stageHopOpening
	stageVerify
	stageAdmit
	stageName
	stageTLS
	stageHeaderDestination
	stageMask
	stageRoute
	stageReply
	stageOpening
	stageTagged
	stageDC
	stageDial
	stageBackendTLS
	stageRelay
)

// step runs the current stage, which returns the next one and never calls it. A connection skips the
// stages that do not apply to it. It goes back only to try another destination, or to answer the hello
// once a rekeyed worker is connected.
func (c *conn) step() stage {
	switch c.setup.stage {
	// Who is the client? See identify.go.
	case stageSender:
		return c.checkSender() // must this peer send a PROXY header?
	case stageHeader:
		return c.readHeader()
	case stageAddress:
		return c.admitAddress() // access lists, and limits for each address
	case stageChallenge:
		return c.awaitChallenge() // ACME; see challenge.go
	case stageHandshake:
		return c.readHandshake() // MTProto: whose secret fits?
	case stageWebOpening:
		return c.readWebOpening() // a WEB stream's user is known already
	case stageHopOpening:
		return c.readHopOpening() // an inner edge says who its customer is; see hop.go
	case stageVerify:
		return c.verifyUser() // mode, clock and replay
	case stageAdmit:
		return c.admitUser() // the user's limits
	case stageName:
		return c.readServerName() // the rules, for a client that is not a user; see rules.go
	case stageTLS:
		return c.acceptTLS() // on a listener that terminates it; see tls.go

	// Where does it go? See connect.go.
	case stageHeaderDestination:
		return c.dialHeaderDestination()
	case stageMask:
		return c.dialMask()
	case stageRoute:
		return c.nextDestination() // a pool's backend, or Telegram
	case stageReply:
		return c.answerHello() // FakeTLS terminates here for Telegram and for rekeyed workers
	case stageOpening:
		return c.readOpening()
	case stageTagged:
		return c.carryTagged() // with an ad tag, a shared middle proxy link takes the client
	case stageDC:
		return c.dialDC() // see telegram.go
	case stageDial:
		return c.awaitDial()
	case stageBackendTLS:
		return c.awaitBackendTLS()

	// Move the bytes. See relay.go, and then close.go.
	case stageRelay:
		return c.startRelay()
	default:
		panic("front: unknown stage")
	}
}

// run steps from the given stage until one stops.
func (c *conn) run(next stage) {
	for next != stop {
		c.setup.stage = next
		next = c.step()
	}
}

// resume calls f on the connection's loop and runs the stage that it returns, unless the connection
// has closed by then. Any goroutine may call it.
func (c *conn) resume(f func() stage) {
	c.loop.PostFor(c, func() {
		if !c.closed {
			c.run(f())
		}
	})
}

// Ready implements relay.Handler until the relay starts, for the client's socket and those that we dial.
func (c *conn) Ready(fd int, ev relay.Events) {
	if h := c.setup.tls.handshake; h != nil && h.fd == fd {
		*h.seen |= ev
		c.run(c.setup.stage)
		return
	}
	switch u := c.setup; fd {
	case u.reader.fd:
		c.clientReady(ev)
	case u.dialer.fd:
		// A rekeyed worker waits with us for the client's opening. If it gives up, readOpening dials anew.
		u.dialer.seen |= ev
		if ev.Readable() {
			u.dialer.close()
			u.tls.server = nil
			c.releaseBackend()
		}
	default:
		u.dialer.ready(fd, ev)
		c.run(stageDial)
	}
}

func (c *conn) clientReady(ev relay.Events) {
	u := c.setup
	u.reader.seen |= ev
	switch {
	case u.reader.seen.Failed() && c.listener.Protocol == config.ProtocolMTProto:
		// Plain TCP differs: there the client's last bytes are still passed on, followed by the reset.
		c.close(reason.None)
	case u.failover != nil:
		u.failover.ClientReady(ev)
	case u.reader.seen.Ending() && u.scan != nil:
		u.scan.Demote()
	default:
		for c.setup == u && u.reader.ready() {
			c.run(u.reader.read())
		}
	}
}

// Expire implements relay.Expirer, for the timer of the reader or of the dialer. Only one runs at a time.
func (c *conn) Expire() {
	u := c.setup
	if u.reader.active {
		u.reader.expire()
	} else {
		u.dialer.expire()
	}
	c.run(u.stage)
}
