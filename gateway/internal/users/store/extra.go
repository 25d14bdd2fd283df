package store

import "encoding/json"

// A user's settings that have no column are kept in the JSON object of the column
// extra. Every release keeps that object when it changes the user, in the store
// and in a fleet, whereas the first release would empty a new column.

const noteField = "note"

// Field reads one field of Extra into value, and reports whether it is there.
func (u *User) Field(name string, value any) bool {
	raw := u.fields()[name]
	return raw != nil && json.Unmarshal(raw, value) == nil
}

// SetField sets one field of Extra to plain data, or removes it if value is nil.
func (u *User) SetField(name string, value any) {
	fields := u.fields()
	delete(fields, name)
	if value != nil {
		fields[name], _ = json.Marshal(value) // plain data always encodes
	}
	u.Extra = ""
	if len(fields) > 0 {
		object, _ := json.Marshal(fields) // each has been parsed or encoded
		u.Extra = string(object)
	}
}

func (u *User) fields() map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	if u.Extra == "" || json.Unmarshal([]byte(u.Extra), &fields) != nil || fields == nil {
		return map[string]json.RawMessage{}
	}
	return fields
}

// extraColumn returns Extra with the note in it.
func (u *User) extraColumn() string {
	if u.Note == "" {
		return u.Extra
	}
	row := User{Extra: u.Extra}
	row.SetField(noteField, u.Note)
	return row.Extra
}

// takeNote moves the note out of Extra, as it was read from the column.
func (u *User) takeNote() {
	if u.Extra == "" {
		return
	}
	fields := u.fields()
	if json.Unmarshal(fields[noteField], &u.Note) != nil {
		return
	}
	if len(fields) == 1 { // the usual case, and worth not parsing twice
		u.Extra = ""
		return
	}
	u.SetField(noteField, nil)
}
