package api

import (
	"encoding/json"
	"time"
)

// AuditPath is the route of the audit trail.
const AuditPath = "/v1/audit"

// What a change to users came through.
const (
	ViaAPI      = "api"
	ViaCommand  = "command"
	ViaPanel    = "panel"
	ViaImport   = "import"
	ViaFile     = "file" // a user file, or the config's users.secrets
	ViaAdoption = "adoption"
	ViaFleet    = "fleet"
)

// ViaHeader tells the admin socket that a request is from ViaCommand or ViaPanel.
const ViaHeader = "Mmgate-Via"

// What happened to a user.
const (
	UserAdded   = "added"
	UserChanged = "changed"
	UserRemoved = "removed"
	UserAdopted = "adopted"
)

// Audit is one page of the audit trail.
type Audit struct {
	Entries []AuditEntry `json:"entries"`       // newest first
	Next    int64        `json:"next,omitzero"` // the parameter before of the next page; 0 if there is none
}

// AuditEntry is a change to one user, or the summary of a change to many.
type AuditEntry struct {
	ID      int64         `json:"id"`
	Time    time.Time     `json:"time"`
	Via     string        `json:"via"`
	Action  string        `json:"action"`
	Name    string        `json:"username,omitempty"` // empty in a summary
	Count   int           `json:"count"`              // of users
	File    string        `json:"file,omitempty"`     // that the users come or came from, if it is one
	Changes []AuditChange `json:"changes"`
}

// AuditChange is one setting, under its name in User. A value is left out if it
// is a secret, is not known, or differs among the users of a summary.
type AuditChange struct {
	Field string          `json:"field"`
	From  json.RawMessage `json:"from,omitempty"`
	To    json.RawMessage `json:"to,omitempty"`
}
