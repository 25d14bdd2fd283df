// Package reason names the causes for which a client is refused or cut.
package reason

// Reason is why a client was refused, masked or cut. The numbers are never stored or sent.
type Reason uint8

// The reasons. None, the zero value, means that nothing went wrong.
const (
	None Reason = iota

	Denied
	AddressConns
	AddressRate
	TooManyConns
	TooManyWaiting
	TooManyMasked
	MaskedBytes
	TooManyFlows
	ScanBusy

	BadHeader
	UntrustedSender
	BadSource
	BadDestination
	Silent
	SlowHandshake

	Stranger
	Mode
	Clock
	Replay
	ReplayFull
	BadProtocol

	Removed
	Disabled
	Expired
	SecretChanged
	Quota
	UserConns
	UserAddresses
	Displaced
	Kicked

	NoBackend
	LinkLost
	SlowClient
	Memory
	Idle
	PeerLost
	Shutdown
	Panic

	// Count is one more than the last reason.
	Count
)

var table = [Count]struct{ label, text string }{
	None:            {"ok", "nothing went wrong"},
	Denied:          {"denied", "the listener's allow and deny lists refuse this address"},
	AddressConns:    {"address_connections", "this address has max_conns_per_ip connections open"},
	AddressRate:     {"address_rate", "this address connects faster than max_rate_per_ip"},
	TooManyConns:    {"too_many_connections", "the gateway is full: raise limits.connections and the descriptor limit"},
	TooManyWaiting:  {"too_many_waiting", "too many clients have yet to finish a handshake: raise limits.waiting"},
	TooManyMasked:   {"too_many_masked", "too many strangers are connected to the mask site: raise limits.masked"},
	MaskedBytes:     {"masked_bytes", "this address has used up limits.masked_bytes at the mask site"},
	TooManyFlows:    {"too_many_flows", "the UDP flow table is full: raise limits.udp_flows"},
	ScanBusy:        {"scan_busy", "the queue of handshakes to look up was full: raise limits.scan_queue"},
	BadHeader:       {"bad_proxy_header", "the PROXY header is missing or malformed"},
	UntrustedSender: {"untrusted_sender", "the sender is not in the allowed subnets"},
	BadSource:       {"bad_source", "the PROXY header claims an address that no client can have"},
	BadDestination:  {"bad_destination", "the PROXY header's destination is not in allowed_destinations"},
	Silent:          {"silent", "the client sent nothing within first_byte_timeout"},
	SlowHandshake:   {"handshake_timeout", "the client did not finish its handshake within handshake_timeout"},
	Stranger:        {"stranger", "the handshake fits no user's secret"},
	Mode:            {"mode", "the link's mode is not in mtproto.modes: give the user a current link"},
	Clock:           {"clock", "the device's clock is too far off: have the user set it automatically"},
	Replay:          {"replay", "this handshake was seen before, so someone replayed it"},
	ReplayFull:      {"replay_full", "the user made more handshakes than the replay cache can hold: raise limits.replay"},
	BadProtocol:     {"bad_protocol", "the client broke the protocol after its handshake"},
	Removed:         {"removed", "the user was removed"},
	Disabled:        {"disabled", "the user is disabled"},
	Expired:         {"expired", "the user's access has expired: extend the expiry"},
	SecretChanged:   {"secret_changed", "the user's secret was changed: give them the new link"},
	Quota:           {"quota", "the user's data quota is spent: raise or reset it"},
	UserConns:       {"user_connections", "the user is at their connection limit; one device opens up to 8"},
	UserAddresses:   {"user_addresses", "the user is at their limit of distinct addresses"},
	Displaced:       {"displaced", "the user was at a limit, and this connection was dead, half closed or silent, so a new one took its place"},
	Kicked:          {"kicked", "an operator cut the user's connections with mmgate user kick"},
	NoBackend:       {"no_backend", "no destination took the connection: run mmgate doctor"},
	LinkLost:        {"link_lost", "the middle proxy link that carried the client died"},
	SlowClient:      {"slow_client", "the client read too slowly for a shared middle proxy link"},
	Memory:          {"memory", "the memory for tagged clients is used up: raise limits.tagged_memory"},
	Idle:            {"idle", "nothing moved within idle_timeout"},
	PeerLost:        {"peer_lost", "the client or the server stopped acknowledging what was sent to it"},
	Shutdown:        {"shutdown", "the gateway stopped"},
	Panic:           {"panic", "a bug in the gateway ended the connection; the log has the trace"},
}

// String is the label in metrics, logs and the API. Labels never change.
func (r Reason) String() string { return table[r].label }

// Explain is a sentence for an operator, with the cure if there is one.
func (r Reason) Explain() string { return table[r].text }

// Max is the length of an array that is indexed by Reason.
const Max = Count

// All returns every reason but None.
func All() (all []Reason) {
	for r := None + 1; r < Count; r++ {
		all = append(all, r)
	}
	return all
}
