package config

import (
	"errors"
	"strings"
)

// Users is the [users] table.
type Users struct {
	Files   []string
	Python  string
	Secrets []NamedSecret // in the file's order
}

// NamedSecret is one line of [users.secrets].
type NamedSecret struct {
	Name   string
	Secret Secret
}

func (u *Users) read(t *table) {
	u.Files = readList(t.get("files"), text(t.doc.path))
	read(t.get("python"), &u.Python, optional(func(s string) (string, error) {
		if !strings.Contains(s, "/") {
			return "", errors.New(`must be a path; write it like "/usr/bin/python3"`)
		}
		return t.doc.path(s)
	}))
	secrets := t.get("secrets").table()
	owners := map[Secret]string{}
	for _, name := range secrets.names() {
		entry, user := secrets.peek(name), NamedSecret{Name: name}
		if name == "" {
			entry.fail("a user needs a name; write it like alice = \"<32 hex digits>\"")
		}
		ok := read(entry, &user.Secret, text(parseSecret))
		if !ok {
			continue
		}
		if first, shared := owners[user.Secret]; shared {
			entry.fail("has the same secret as %s, so the two cannot be told apart; give it its own", quote(first))
		}
		owners[user.Secret] = name
		u.Secrets = append(u.Secrets, user)
	}
}
