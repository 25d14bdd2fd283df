// Package reason names the causes for which a client is refused or cut.
package reason

// Reason is why a client was refused, masked or cut. The numbers are never stored or sent.
type Reason uint8

// None, the zero value, means that nothing went wrong.
const None Reason = 0

// Max is the length of an array that is indexed by Reason.
const Max = 64

// The reasons. A new one needs a line here, and its label in docs/monitoring.md.
var (
	Denied         = define("denied", "the listener's allow and deny lists refuse this address")
	Rule           = define("rule", "one of the listener's rules refuses this client")
	AddressConns   = define("address_connections", "this address has max_conns_per_ip connections open")
	AddressRate    = define("address_rate", "this address connects faster than max_rate_per_ip")
	TooManyConns   = define("too_many_connections", "the gateway is full: raise limits.connections and the descriptor limit")
	TooManyWaiting = define("too_many_waiting", "too many clients have yet to finish a handshake: raise limits.waiting")
	TooManyMasked  = define("too_many_masked", "too many strangers are connected to the mask site: raise limits.masked")
	MaskedBytes    = define("masked_bytes", "this address has used up limits.masked_bytes at the mask site")
	TooManyFlows   = define("too_many_flows", "the UDP flow table is full: raise limits.udp_flows")
	WebSessions    = define("web_sessions", "there was no room for another WEB session: raise web.sessions or web.user_sessions")
	WebStreams     = define("web_streams", "the WEB session has as many streams as it may")
	ScanBusy       = define("scan_busy", "the queue of handshakes to look up was full: raise limits.scan_queue")

	BadHeader       = define("bad_proxy_header", "the PROXY header is missing or malformed")
	UntrustedSender = define("untrusted_sender", "the sender is not in the allowed subnets")
	BadSource       = define("bad_source", "the PROXY header claims an address that no client can have")
	BadDestination  = define("bad_destination", "the PROXY header's destination is not in allowed_destinations")
	BadServerName   = define("bad_server_name", "the hello names no host, or one outside allowed_addresses")
	Silent          = define("silent", "the client sent nothing within first_byte_timeout")
	SlowHandshake   = define("handshake_timeout", "the client did not finish its handshake within handshake_timeout")

	TooManyHandshakes = define("too_many_tls_handshakes", "too many clients are in the middle of a TLS handshake: raise limits.tls_handshakes")
	TLSHandshake      = define("tls_handshake", "the TLS handshake with the client failed; log.level = \"debug\" shows why")
	TLSTruncated      = define("tls_truncated", "the client or the backend closed without TLS's close_notify")
	TLSError          = define("tls_error", "the client or the backend sent a TLS alert or a bad record")

	Stranger    = define("stranger", "the handshake fits no user's secret")
	Mode        = define("mode", "the link's mode is not in mtproto.modes: give the user a current link")
	Clock       = define("clock", "the device's clock is too far off: have the user set it automatically")
	Replay      = define("replay", "this handshake was seen before, so someone replayed it")
	ReplayFull  = define("replay_full", "the user made more handshakes than the replay cache can hold: raise limits.replay")
	BadProtocol = define("bad_protocol", "the client broke the protocol after its handshake")

	Removed       = define("removed", "the user was removed")
	Disabled      = define("disabled", "the user is disabled")
	Expired       = define("expired", "the user's access has expired: extend the expiry")
	SecretChanged = define("secret_changed", "the user's secret was changed: give them the new link")
	Quota         = define("quota", "the user's data quota is spent: raise or reset it")
	UserConns     = define("user_connections", "the user is at their connection limit; one device opens up to 8")
	UserAddresses = define("user_addresses", "the user is at their limit of distinct addresses")
	Displaced     = define("displaced", "the user was at a limit, and this connection was dead, half closed or silent, so a new one took its place")
	Kicked        = define("kicked", "an operator cut the user's connections with mmgate user kick")

	NoBackend  = define("no_backend", "no destination took the connection: run mmgate doctor")
	LinkLost   = define("link_lost", "the middle proxy link that carried the client died")
	SlowClient = define("slow_client", "the client read too slowly for a shared middle proxy link")
	Memory     = define("memory", "the memory for tagged clients is used up: raise limits.tagged_memory")
	Idle       = define("idle", "nothing moved within idle_timeout")
	PeerLost   = define("peer_lost", "the client or the server stopped acknowledging what was sent to it")
	Shutdown   = define("shutdown", "the gateway stopped")
	Panic      = define("panic", "a bug in the gateway ended the connection; the log has the trace")
)

type definition struct{ label, text string }

var table = []definition{None: {"ok", "nothing went wrong"}}

func define(label, text string) Reason {
	table = append(table, definition{label, text})
	return Reason(len(table) - 1) //nolint:gosec // a test keeps it below Max
}

// All returns every reason but None.
func All() (all []Reason) {
	for r := None + 1; int(r) < len(table); r++ {
		all = append(all, r)
	}
	return all
}

// String is the label in metrics, logs and the API. Labels never change.
func (r Reason) String() string { return table[r].label }

// Explain is a sentence for an operator, with the fix if there is one.
func (r Reason) Explain() string { return table[r].text }

// ByLabel reverses String. It returns None for a label of another release.
func ByLabel(label string) Reason {
	for r, d := range table {
		if d.label == label {
			return Reason(r) //nolint:gosec // a test keeps it below Max
		}
	}
	return None
}
