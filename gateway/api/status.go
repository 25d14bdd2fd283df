package api

import "time"

// Backend is one backend of a pool.
type Backend struct {
	Pool    string `json:"pool"`
	Addr    string `json:"addr"`
	Entry   string `json:"entry"` // as the config has it
	State   string `json:"state"` // "up", "down", "draining", "drained" or "unresolved"
	Healthy bool   `json:"healthy"`
	Drained bool   `json:"drained"`
	Error   string `json:"error,omitempty"`

	Weight   int  `json:"weight"`
	Backup   bool `json:"backup"`
	MaxConns int  `json:"max_conns"`

	Active    int    `json:"active"`
	Total     uint64 `json:"total"`
	Failures  uint64 `json:"failures"`
	BytesUp   uint64 `json:"bytes_up"`
	BytesDown uint64 `json:"bytes_down"`
}

// Live is one reading of a gateway's gauges and counters. Rates come from two
// readings with the same Started.
type Live struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Time    time.Time `json:"time"`

	Conns  int64 `json:"connections"`
	Users  int   `json:"users"`
	Online int   `json:"users_online"`
	Up     int64 `json:"bytes_up"`
	Down   int64 `json:"bytes_down"`

	CPU      CPU        `json:"cpu"`   // the whole host's
	Cores    []CPU      `json:"cores"` // empty for another edge, as are Backends
	Backends []Backend  `json:"backends"`
	Busiest  []BusyUser `json:"busiest"`
}

// CPU is processor time since boot, in seconds.
type CPU struct {
	Busy  float64 `json:"busy"`
	Total float64 `json:"total"`
}

// BusyUser is an online user's share of one gateway.
type BusyUser struct {
	Name  string  `json:"username"`
	Conns int     `json:"connections"`
	Rate  float64 `json:"bytes_per_second"`
}

// Fleet is what one edge knows about all.
type Fleet struct {
	Edges   []Edge  `json:"edges"`
	Clashes []Clash `json:"clashes"` // at the edge that answers
}

// Edge is one gateway of a fleet.
type Edge struct {
	Name  string    `json:"name"`
	Self  bool      `json:"self"`
	Alive bool      `json:"alive"`
	Seen  time.Time `json:"seen"`
	Entry *Entry    `json:"entry"` // nil, like Live, if the edge has not said
	Live  *Live     `json:"live"`
}

// Entry is how Telegram clients reach a gateway: all of a link but the secret.
type Entry struct {
	Host        string   `json:"host"`
	HostGuessed bool     `json:"host_guessed"`
	HostLearnt  bool     `json:"host_learnt"`          // by STUN
	HostError   string   `json:"host_error,omitempty"` // why Host and Modes are empty
	Port        int      `json:"port"`
	Modes       []string `json:"modes"`
	Domain      string   `json:"domain"`
	OldDomains  []string `json:"old_domains,omitempty"`
	WebServer   string   `json:"web_server,omitempty"` // of tg://webproxy links, which need no Host
}

// Clash is a name or a secret that two different users have.
type Clash struct {
	Name   string `json:"username"`
	Detail string `json:"detail"`
}
