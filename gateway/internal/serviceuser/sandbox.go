package serviceuser

import (
	"fmt"
	"path/filepath"
	"strings"
)

// privateFolders are those of which mmgate.service gets an empty copy, by PrivateTmp and PrivateDevices.
var privateFolders = []string{"/tmp/", "/var/tmp/", "/dev/"}

// Hidden returns an error if the packaged unit's sandbox hides path, whatever its permissions.
func Hidden(path string) error {
	target, _ := filepath.EvalSymlinks(path) // a missing file is another check's to report
	for _, folder := range privateFolders {
		if strings.HasPrefix(path+"/", folder) || strings.HasPrefix(target+"/", folder) {
			return fmt.Errorf("mmgate.service has a %s of its own, and cannot see %s; move it, for example to /srv/www", filepath.Clean(folder), path)
		}
	}
	return nil
}
