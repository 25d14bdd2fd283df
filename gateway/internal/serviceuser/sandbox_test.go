package serviceuser

import "testing"

func TestHidden(t *testing.T) {
	for path, hidden := range map[string]bool{"/tmp": true, "/var/tmp/www": true, "/dev/shm/www": true, "/tmpwww": false, "/srv/www": false, "/home/a/www": false} {
		if err := Hidden(path); (err != nil) != hidden {
			t.Errorf("%s: %v", path, err)
		}
	}
}
