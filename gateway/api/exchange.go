package api

// ImportResult counts what an import did, or in a dry run would do.
type ImportResult struct {
	Added      int  `json:"added"`
	Updated    int  `json:"updated"`
	Unchanged  int  `json:"unchanged"`
	NewSecrets int  `json:"new_secrets"` // added users who got a random secret
	DryRun     bool `json:"dry_run,omitempty"`
}
