package record

import (
	"strings"

	"mmgate/gateway/internal/mtproto"
)

// AutoDomain, as the Domain of a change, asks for a name below the gateway's wildcard. It is never stored.
const AutoDomain = "auto"

// ParseDomain reads a user's domain as people type it. It returns AutoDomain for that word, and "" for "".
func ParseDomain(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	if strings.EqualFold(text, AutoDomain) {
		return AutoDomain, nil
	}
	name, ok := mtproto.HostName(text)
	if !ok {
		name = ""
	}
	return name, mtproto.CheckDomain(name)
}
