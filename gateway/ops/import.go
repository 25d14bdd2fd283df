package ops

import (
	"os"

	"mmgate/gateway/internal/nginx"
	"mmgate/gateway/internal/systemd"
)

// ImportResult is an imported config, and what to tell the operator.
type ImportResult = nginx.Result

// serviceLogDir is the folder in which the packaged service may write logs.
const serviceLogDir = "/var/log/mmgate"

// ImportNginx returns the config that behaves as the stream block of the nginx
// configuration at path does. A server that cannot be converted is an error or,
// if partial is set, is left to nginx.
func ImportNginx(path, stateDir string, partial bool) (ImportResult, error) {
	o := nginx.Options{StateDir: stateDir, Partial: partial}
	_, noFolder := os.Stat(serviceLogDir)
	_, noUnit := systemd.ReadUnit("mmgate.service", systemd.UnitPath) // which makes the folder when it starts
	if noFolder == nil || noUnit == nil {
		o.LogDir = serviceLogDir
	}
	return nginx.Import(path, o)
}
