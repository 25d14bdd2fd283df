package api

// ImportResult counts what an import did, or in a dry run would do.
type ImportResult struct {
	Added      int  `json:"added"`
	Updated    int  `json:"updated"`
	Unchanged  int  `json:"unchanged"`
	NewSecrets int  `json:"new_secrets"` // added users who got a random secret
	DryRun     bool `json:"dry_run,omitempty"`

	Changes []ImportChange `json:"changes,omitempty"` // the first few, if a preview was asked for
}

// ImportChange is one user whom an import adds or changes. It holds no links.
type ImportChange struct {
	Before    *User `json:"before,omitempty"` // nil for a new user
	After     User  `json:"after"`
	NewSecret bool  `json:"secret_changed"`
}

// PanelLogin is a one-time address that logs in to the panel.
type PanelLogin struct {
	URL       string `json:"url"`
	ValidSecs int    `json:"valid_secs"`
	Tunnel    string `json:"tunnel,omitempty"` // the loopback address that SSH must forward to
}
