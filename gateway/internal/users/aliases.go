package users

import (
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
)

// The types that callers hand to a Directory or get from it.
type (
	Account = presence.Account
	Lease   = presence.Lease
	Sources = files.Sources
	File    = files.File
)
