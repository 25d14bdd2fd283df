package config

// Protocol is what a listener speaks.
type Protocol string

// The values of protocol.
const (
	ProtocolMTProto Protocol = "mtproto"
	ProtocolTCP     Protocol = "tcp"
	ProtocolUDP     Protocol = "udp"
)

// Routing says who installs rules and routes.
type Routing string

// The values of routing.
const (
	RoutingAuto Routing = "auto"
	RoutingOff  Routing = "off"
)

// Balance is how a pool picks a backend.
type Balance string

// The values of balance.
const (
	BalanceLeastConn  Balance = "least-conn"
	BalanceRoundRobin Balance = "round-robin"
	BalanceHashIP     Balance = "hash-ip"
	BalanceHashUser   Balance = "hash-user"
)

// Source is how the client's address travels to a backend.
type Source string

// The values of source and mask_source.
const (
	SourceTransparent Source = "transparent"
	SourceProxyV1     Source = "proxy-v1"
	SourceProxyV2     Source = "proxy-v2"
	SourceGateway     Source = "gateway"
)

// Health is how a pool's backends are probed.
type Health string

// The values of health.
const (
	HealthAuto Health = "auto" // a signed hello behind an MTProto listener, else passive only
	HealthTCP  Health = "tcp"
	HealthOff  Health = "off"
)

// Family is the address family tried first.
type Family string

// The values of prefer.
const (
	FamilyAuto Family = "auto"
	FamilyIPv4 Family = "ipv4"
	FamilyIPv6 Family = "ipv6"
)

// LogFormat is the shape of a log line.
type LogFormat string

// The values of format.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)
