package api

import (
	"fmt"
	"time"
)

// The stages at which a network's connections can stall.
const (
	StageHello  = "hello"  // the client's first message never arrives whole
	StageReply  = "reply"  // our first answer is never acknowledged
	StageFreeze = "freeze" // the flow stops after its first kilobytes
	StageAbsent = "absent" // the network's customers have stopped arriving; only a hint
)

// The values of Block.Network that stand for several networks.
const (
	AllNetworks   = "all"   // the block spares none
	SmallNetworks = "small" // those with too few active customers to judge one by one
)

// Blocks is what the gateway knows of blocks between its customers and itself.
type Blocks struct {
	Blocks []Block `json:"blocks"` // alarms, then hints, then those that ended in the last day; the largest first

	// Customers have connected or tried to in the last 90 seconds, from this many Networks.
	Customers int `json:"customers"`
	Networks  int `json:"networks"`
}

// Block is a client network whose connections stall. Network, Mode, Stage and Since identify it.
type Block struct {
	Network string `json:"network"`        // a prefix, an AS such as "AS64500", AllNetworks or SmallNetworks
	Name    string `json:"name,omitempty"` // of the AS; text from the operator's database
	Mode    string `json:"mode,omitempty"` // as in mtproto.modes; empty for StageAbsent
	Stage   string `json:"stage"`
	Alarm   bool   `json:"alarm"` // it lasts, and is more than a hint

	Since time.Time  `json:"since"`
	Ended *time.Time `json:"ended"` // nil while it lasts

	// Customers of the network's Active ones are affected. A customer is one user at one address.
	// Once the block has ended, these are the figures of its worst moment.
	Customers int `json:"customers"`
	Active    int `json:"active_customers"`

	// The share of customers who stalled in this network's past, and in the others when the block began.
	UsualPercent  int `json:"usual_percent"`
	OthersPercent int `json:"others_percent"`

	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// Place names the network for a sentence.
func (b *Block) Place() string {
	switch {
	case b.Network == AllNetworks:
		return "all networks"
	case b.Network == SmallNetworks:
		return "small networks"
	case b.Name != "":
		return fmt.Sprintf("%s (%s)", b.Network, b.Name)
	}
	return b.Network
}

// Problem returns the block as a problem of the gateway.
func (b *Block) Problem() Problem {
	return Problem{Kind: "blocked", Outage: true, AffectsUsers: true, Message: b.Message, Fix: b.Fix}
}
