package gateway

import "mmgate/gateway/ops"

// These names have moved to the package ops, where cmd/mmgate is about to find them.
var (
	Backup        = ops.Backup
	Restore       = ops.Restore
	CSVCell       = ops.CSVCell
	Check         = ops.Check
	DialAdmin     = ops.DialAdmin
	ErrNotRunning = ops.ErrNotRunning
	ImportNginx   = ops.ImportNginx
	Init          = ops.Init
	Links         = ops.Links
	LinksMayWait  = ops.LinksMayWait
	LocalLinks    = ops.LocalLinks
	OpenStore     = ops.OpenStore
	RoutingPlan   = ops.RoutingPlan
	InitRekey     = ops.InitRekey
	InitDirect    = ops.InitDirect
	SystemNginx   = ops.SystemNginx
)

type (
	InitOptions = ops.InitOptions
	InitFile    = ops.InitFile
)
