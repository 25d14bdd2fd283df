package front

import (
	"net/netip"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/transfer"
	"mmgate/gateway/internal/users/presence"
)

// In an upgrade the TCP connections move to the successor. Package transfer sees to it that each
// socket has one owner. Only one batch is under way at a time, so the others are served meanwhile:
//
//	old (move_send.go)                   new (move_receive.go)
//	                               <-    greeting, written before it reports that it serves
//	a batch of listeners alone     ->    installs their routing
//	                               <-    ack
//	detaches some connections      ->    resumes them                      } until none is left
//	                               <-    ack                               }
//	saves its usage; a last batch  ->
//	                               <-    ack
//
// The two may be of different releases. Package gob passes over unknown fields and leaves missing
// ones zero, so add a field where that is harmless. For any other change, raise stateVersion.
const stateVersion = 1

// moveTimeout is how long either process waits for the other's next message.
const moveTimeout = 30 * time.Second

// greeting says which states the successor can read.
type greeting struct {
	Versions       []int
	TaggedVersions []int
}

type batch struct {
	Listeners []savedListener // those that no earlier batch had; they are numbered in this order
	Conns     []savedConn
	Expected  int // in the first batch: about how many connections will follow
	Last      bool

	// A batch of tagged clients has only those in Conns.
	Tagged      []byte
	TaggedFiles []transfer.File
}

type ack struct {
	Tagged []byte
}

// savedListener is what open connections keep of the config under which they arrived.
type savedListener struct {
	Addr             config.ListenAddr
	Protocol         config.Protocol
	RateUp, RateDown int64
	MaxConnsPerIP    int
	AccessLog        string
	Outside          bool
	Routing          routing.Saved
}

// savedConn has Relay or Waiting, or neither for a tagged client.
type savedConn struct {
	Listener int
	Client   netip.AddrPort
	Reason   string
	Lease    presence.SavedLease
	Pool     string // empty without a backend
	Backend  balancer.Target
	Record   *savedRecord

	Relay   *savedRelay
	Waiting *savedWaiting
}

type savedRecord struct {
	Entry         logs.Entry
	Age           time.Duration
	Sender, Local netip.AddrPort
}

// savedRelay is a connection whose bytes flow.
type savedRelay struct {
	Client, Server transfer.File
	Pipe           relay.SavedPipe
	Up, Down       savedCodec

	Masked      bool
	MaskPerHour int64         // zero: no bound
	MaskOwed    time.Duration // until its address has the whole allowance again
}

// savedCodec has at most one field set.
type savedCodec struct {
	Recrypt *recrypt.Codec
	Reply   *savedReply
	Watcher *savedWatcher
}

type savedReply struct{ Held []byte }

type savedWatcher struct {
	Secret  mtproto.Secret
	Records mtproto.RecordReader
	Opening []byte // as much as has come
}

// savedWaiting is a client that has yet to say who it is. It has been sent nothing.
type savedWaiting struct {
	Client       transfer.File
	Input        []byte
	Unbilled     int
	AwaitsHeader bool
	Anonymous    bool
	Local        netip.AddrPort
	TimeLeft     time.Duration
}
