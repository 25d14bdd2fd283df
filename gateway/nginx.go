package gateway

import "mmgate/gateway/internal/nginx"

// ImportNginx returns the config that behaves as the stream block of the nginx
// configuration at path does, and a note for each directive that it does not
// honour in full. A directive that guards access and cannot be honoured is an error.
func ImportNginx(path, stateDir string) (toml []byte, notes []string, err error) {
	return nginx.Import(path, stateDir)
}
