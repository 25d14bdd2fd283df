package store

import (
	"encoding/json"
	"strings"
)

// A user's settings that have no column are kept in the JSON object of the column
// extra. Every release keeps that object when it changes the user, in the store
// and in a fleet, whereas the first release would empty a new column.

const (
	noteField   = "note"
	domainField = "domain"

	// An object that holds only a domain has it between these.
	domainPrefix = `{"` + domainField + `":"`
	domainSuffix = `"}`
)

// Field reads one field of Extra into value, and reports whether it is there.
func (u *User) Field(name string, value any) bool {
	raw := u.fields()[name]
	err := json.Unmarshal(raw, value)
	return err == nil
}

// SetField sets one field of Extra to plain data, or removes it if value is nil.
func (u *User) SetField(name string, value any) {
	fields := u.fields()
	delete(fields, name)
	if value != nil {
		fields[name], _ = json.Marshal(value) // plain data always encodes
	}
	u.setFields(fields)
}

func (u *User) setFields(fields map[string]json.RawMessage) {
	u.Extra = ""
	if len(fields) > 0 {
		object, _ := json.Marshal(fields) // each has been parsed or encoded
		u.Extra = string(object)
	}
}

func (u *User) fields() map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	err := json.Unmarshal([]byte(u.Extra), &fields)
	if err != nil || fields == nil {
		return map[string]json.RawMessage{}
	}
	return fields
}

// extraColumn returns Extra with the note and the domain in it.
func (u *User) extraColumn() string {
	if u.Extra == "" && u.Note == "" && u.Domain != "" {
		return domainPrefix + u.Domain + domainSuffix // a domain needs no escapes
	}
	row := User{Extra: u.Extra}
	for name, text := range u.textFields() {
		if *text != "" {
			row.SetField(name, *text)
		}
	}
	return row.Extra
}

// textFields returns the settings that the column extra holds.
func (u *User) textFields() map[string]*string {
	return map[string]*string{noteField: &u.Note, domainField: &u.Domain}
}

// takeSettings moves the note and the domain out of Extra, as it was read from the column.
func (u *User) takeSettings() {
	if u.Extra == "" {
		return
	}
	// Parsing a million objects that hold only a domain would take seconds of the start.
	if rest, ok := strings.CutPrefix(u.Extra, domainPrefix); ok && !strings.Contains(rest, `\`) {
		if domain, after, _ := strings.Cut(rest, `"`); after == "}" {
			u.Domain, u.Extra = domain, ""
			return
		}
	}
	fields := u.fields()
	before := len(fields)
	for name, text := range u.textFields() {
		if err := json.Unmarshal(fields[name], text); err == nil {
			delete(fields, name)
		}
	}
	if len(fields) < before {
		u.setFields(fields)
	}
}
