package api

import "time"

// Status is a gateway on one screen.
type Status struct {
	// Serving is true while clients are accepted and have somewhere to go.
	Serving  bool      `json:"serving"`
	Problems []Problem `json:"problems"` // outages first

	Version string    `json:"version"`
	Pid     int       `json:"pid"`
	Started time.Time `json:"started"`

	Listeners []ListenerStatus `json:"listeners"`
	Conns     int64            `json:"connections"`
	Users     int              `json:"users"`
	Online    int              `json:"users_online"`
	Pools     []PoolStatus     `json:"pools"`
	Tag       TagStatus        `json:"tag"`
	Egress    []EgressStatus   `json:"egress"` // in order; empty if no client goes to Telegram
	StoreOK   bool             `json:"store_ok"`
	Fleet     *FleetStatus     `json:"fleet"`   // nil for a gateway that runs alone
	Address   *AddressStatus   `json:"address"` // nil if no listener serves MTProto

	Certificates []CertificateStatus `json:"certificates"`
	Webhooks     []WebhookStatus     `json:"webhooks"`

	// ClockAhead is how many seconds this host is ahead of the time that clients
	// agree on. It is 0 unless several of them agree on another.
	ClockAhead int64 `json:"clock_ahead_secs"`
}

// Problem is something that is wrong now.
type Problem struct {
	Kind         string `json:"kind"`
	Outage       bool   `json:"outage"`        // some clients cannot be served
	AffectsUsers bool   `json:"affects_users"` // a Telegram customer may notice it
	Message      string `json:"message"`
	Fix          string `json:"fix"`
}

// ListenerStatus is one listening address.
type ListenerStatus struct {
	Addr     string `json:"addr"`
	Protocol string `json:"protocol"`
	Conns    int64  `json:"connections"`
}

// CertificateStatus is one certificate that the gateway presents.
type CertificateStatus struct {
	ID      string     `json:"id"` // its file, if it has one
	Names   []string   `json:"names"`
	Expires *time.Time `json:"expires"` // nil until it has been obtained
}

// PoolStatus counts a pool's backends.
type PoolStatus struct {
	Name    string `json:"name"`
	Up      int    `json:"up"`
	Down    int    `json:"down"`
	Drained int    `json:"drained"`
}

// The states of the ad tag.
const (
	TagUnused   = "unused"
	TagStarting = "starting"
	TagOn       = "on"
	TagOff      = "off"
)

// TagStatus says whether the ad tag is carried.
type TagStatus struct {
	State string `json:"state"`
	Cause string `json:"cause,omitempty"` // why it is off, as the metrics label it
	Error string `json:"error,omitempty"`
	DCs   []int  `json:"dcs,omitempty"` // where it is off, if that is not everywhere
}

// FleetStatus is an edge's own view of its fleet.
type FleetStatus struct {
	Edge  string `json:"edge"`
	Alive int64  `json:"gateways_alive"`
	Error string `json:"error,omitempty"` // why Redis cannot be reached
}

// The sources of a public address.
const (
	AddressConfigured = "configured"
	AddressInterface  = "interface"
	AddressLearnt     = "learnt"
	AddressUnknown    = "unknown"
)

// AddressStatus is the address that links name.
type AddressStatus struct {
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Source string `json:"source"`
	Error  string `json:"error,omitempty"` // why it is unknown
}

// DescribeSkew writes how far a clock is ahead, as in "15m0s ahead of" or "2h0m0s behind".
func DescribeSkew(ahead time.Duration) string {
	if ahead < 0 {
		return (-ahead).Round(time.Second).String() + " behind"
	}
	return ahead.Round(time.Second).String() + " ahead of"
}

// NotRunning returns the problem of a gateway that does not run.
func NotRunning() Problem {
	return Problem{
		Kind: "not_running", Outage: true, AffectsUsers: true,
		Message: "the gateway is not running, so nobody can connect",
		Fix:     "start it with systemctl start mmgate or mmgate run; if it runs with another config, name that with -c",
	}
}
