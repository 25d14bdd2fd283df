// Package record defines what is known about one user, apart from usage. It is
// the value that the file readers, the store, the fleet and the API pass around.
package record

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"mmgate/gateway/internal/mtproto"
)

// The longest name and the longest note, in bytes.
const (
	MaxNameLen = 256
	MaxNoteLen = 1024
)

// User is one customer. The zero value of every setting means "no limit".
// Users are comparable.
type User struct {
	Name     string
	Secret   mtproto.Secret
	Disabled bool
	Period   Period // how often Quota starts afresh
	Expires  int64  // Unix second at which access ends; 0 for never
	MaxConns Limit  // open connections
	MaxAddrs Limit  // distinct client addresses among them
	Quota    Limit  // bytes, both directions together
	RateUp   int64  // bytes a second from the client, over all connections
	RateDown int64  // bytes a second to the client
	AdTag    AdTag  // zero for the gateway's own
	Domain   string // for the user's FakeTLS link; "" for the gateway's own
	Note     string // the operator's free text; whoever prints it escapes it
	Source   string // the file that owns the user; "" for the store
}

// Expired reports whether access has ended at now.
func (u *User) Expired(now time.Time) bool {
	return u.Expires != 0 && now.Unix() >= u.Expires
}

// Validate reports the first setting that no source may hold.
func (u *User) Validate() error {
	if err := ValidateName(u.Name); err != nil {
		return err
	}
	switch {
	case u.RateUp < 0 || u.RateDown < 0:
		return errors.New("a rate cannot be negative; leave it out for no limit")
	case u.Period > Monthly:
		return fmt.Errorf("unknown quota period %d", u.Period)
	case u.Expires > maxExpiry:
		return errors.New("the expiry is past the year 9999; leave it out for no expiry")
	case len(u.Note) > MaxNoteLen:
		return fmt.Errorf("the note has %d bytes; the most is %d", len(u.Note), MaxNoteLen)
	case !utf8.ValidString(u.Note):
		return errors.New("the note is not valid UTF-8")
	case u.Domain != "" && u.Domain != AutoDomain:
		return mtproto.CheckDomain(u.Domain)
	}
	return nil
}

// maxExpiry is the last second that RFC 3339 can write.
const maxExpiry = 253402300799

// ValidateName accepts any text of 1 to MaxNameLen bytes. Whoever prints a name escapes it.
func ValidateName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > MaxNameLen:
		return fmt.Errorf("the name has %d bytes; the most is %d", len(name), MaxNameLen)
	case !utf8.ValidString(name):
		return errors.New("the name is not valid UTF-8")
	}
	return nil
}
