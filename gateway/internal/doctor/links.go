package doctor

import "mmgate/gateway/api"

// LinkEntry checks the host that goes into links.
func LinkEntry(entry api.Entry) []Finding {
	switch {
	case entry.Host == "":
		return []Finding{Warning.Say("there are no links, since the public address is unknown: %s", entry.HostError).
			Fix("set mtproto.public_host to this host's public name or address")}
	case entry.HostLearnt:
		return []Finding{OK.Say("links name %s, which was learnt by STUN", entry.Host)}
	}
	return []Finding{OK.Say("links name %s", entry.Host)}
}
