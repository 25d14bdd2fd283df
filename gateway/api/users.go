package api

import (
	"net/netip"
	"time"
)

// User is a user's settings and present state. A nil setting is no limit.
type User struct {
	Name        string     `json:"username"`
	Enabled     bool       `json:"enabled"`
	AdTag       *string    `json:"user_ad_tag"`
	MaxConns    *int64     `json:"max_tcp_conns"`
	MaxAddrs    *int64     `json:"max_unique_ips"`
	Expires     *time.Time `json:"expiration_rfc3339"`
	Quota       *int64     `json:"data_quota_bytes"`
	QuotaPeriod string     `json:"quota_period"`
	RateUp      *int64     `json:"rate_limit_up_bps"` // bits a second
	RateDown    *int64     `json:"rate_limit_down_bps"`
	Note        string     `json:"note"`
	Domain      *string    `json:"domain"` // nil for the gateway's own

	InRuntime bool   `json:"in_runtime"`
	Status    string `json:"status"` // "ok", "disabled", "expired" or "quota"
	Source    string `json:"source"` // "store", "fleet", or the path of the file that owns the user

	Conns       int          `json:"current_connections"`
	AddrCount   int          `json:"active_unique_ips"`
	Addrs       []netip.Addr `json:"active_unique_ips_list"`
	RecentCount int          `json:"recent_unique_ips"` // for telemt's clients: the same as the active ones
	Recent      []netip.Addr `json:"recent_unique_ips_list"`

	Total     int64 `json:"total_octets"`
	Up        int64 `json:"octets_up"`
	Down      int64 `json:"octets_down"`
	Connects  int64 `json:"total_connections"`
	Used      int64 `json:"used_bytes"` // what counts against the quota
	LastReset int64 `json:"last_reset_epoch_secs"`

	Links Links  `json:"links"`
	Page  string `json:"page_url,omitempty"` // the customer's page, if that is on; as good as the secret
}

// UserRow is the part of a User that a table shows.
type UserRow struct {
	Name      string     `json:"username"`
	Status    string     `json:"status"`
	Conns     int        `json:"current_connections,omitempty"`
	MaxConns  *int64     `json:"max_tcp_conns,omitempty"`
	AddrCount int        `json:"active_unique_ips,omitempty"`
	MaxAddrs  *int64     `json:"max_unique_ips,omitempty"`
	Used      int64      `json:"used_bytes,omitempty"`
	Quota     *int64     `json:"data_quota_bytes,omitempty"`
	Expires   *time.Time `json:"expiration_rfc3339,omitempty"`
	Note      string     `json:"note,omitempty"`
}

// Selected counts the users that a change to a selection has covered, or in a dry run would.
type Selected struct {
	Count       int  `json:"count"`
	FileOwned   int  `json:"skipped_file_owned"`
	NeverExpire int  `json:"skipped_never_expire"`
	DryRun      bool `json:"dry_run"`
}

// Kicked answers a request to cut a user's connections.
type Kicked struct {
	Name  string `json:"username"`
	Conns int    `json:"connections"` // that were open
}

// Why holds everything that may explain why a user cannot connect.
type Why struct {
	User     User      `json:"user"`
	Problems []Problem `json:"problems"` // the gateway's own
	Refusals []Refusal `json:"refusals"`
	Networks *Networks `json:"networks"` // nil if they cannot be read

	WebSessions int `json:"web_sessions,omitempty"` // at this gateway

	Blocks []Block `json:"blocks,omitempty"` // in the networks that the user has come from; the alarms are among Problems too
}

// Networks counts the distinct IPv4 /24s and IPv6 /48s that have used a user's present secret.
type Networks struct {
	Day  int `json:"last_day"`
	Week int `json:"last_week"`
	Max  int `json:"max"` // where each count stops
}

// Links are a user's tg://proxy links, by mode.
type Links struct {
	Classic    []string     `json:"classic"`
	Secure     []string     `json:"secure"`
	TLS        []string     `json:"tls"`
	TLSDomains []DomainLink `json:"tls_domains"`   // for the older domains that are still served
	Web        []string     `json:"web,omitempty"` // tg://webproxy
}

// DomainLink is a FakeTLS link with its domain.
type DomainLink struct {
	Domain string `json:"domain"`
	Link   string `json:"link"`
}

// EdgeLinks are a user's links to one gateway.
type EdgeLinks struct {
	Edge        string `json:"edge"` // "" outside a fleet
	Alive       bool   `json:"alive"`
	HostGuessed bool   `json:"host_guessed"` // the edge has no mtproto.public_host
	HostLearnt  bool   `json:"host_learnt"`  // by STUN
	Links       Links  `json:"links"`
	Page        string `json:"page_url,omitempty"` // as in User, and the same for each edge
}

// Credentials answer a request that sets a secret.
type Credentials struct {
	User   User   `json:"user"`
	Secret string `json:"secret"`
}

// Refusal is a connection that was refused or cut, or a run of like ones.
type Refusal struct {
	Time        time.Time  `json:"time"` // of the latest
	Reason      string     `json:"reason"`
	Explanation string     `json:"explanation"`
	Detail      string     `json:"detail"`
	Client      netip.Addr `json:"client"`
	Count       int        `json:"count"`
}

// Usage is the traffic of one group. What the query does not group by is left out.
type Usage struct {
	Day      string `json:"day,omitempty"`
	User     string `json:"username,omitempty"`
	Worker   string `json:"worker,omitempty"`
	Up       int64  `json:"octets_up"`
	Down     int64  `json:"octets_down"`
	Total    int64  `json:"total_octets"`
	Connects int64  `json:"total_connections"`
}
