package tlsconfig

import (
	"crypto/tls"
	"encoding/binary"
	"time"
)

// Tickets holds the keys of session tickets, so that they outlive a reload. The zero value is ready.
type Tickets struct {
	keys tls.Config // makes a new key each day, and forgets it after a week
}

// configure has config issue tickets that are good for one listener and for so long.
func (t *Tickets) configure(config *tls.Config, listener string, lifetime time.Duration) {
	if lifetime == 0 {
		config.SessionTicketsDisabled = true
		return
	}
	config.WrapSession = func(state tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
		issued := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMilli())) //nolint:gosec // after 1970
		session.Extra = [][]byte{[]byte(listener), issued}
		return t.keys.EncryptTicket(state, session)
	}
	config.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (*tls.SessionState, error) {
		session, err := t.keys.DecryptTicket(ticket, state)
		if session == nil {
			return nil, err
		}
		issued := time.UnixMilli(int64(binary.BigEndian.Uint64(session.Extra[1]))) //nolint:gosec // we wrote it
		if string(session.Extra[0]) != listener || time.Since(issued) > lifetime {
			return nil, nil //nolint:nilnil // crypto/tls's way to ask for a full handshake
		}
		return session, nil
	}
}
