package ops

import (
	"path/filepath"
	"reflect"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestABackupComesUpOnAnotherHost(t *testing.T) {
	r := start(t, "")
	bob := mt.Secret("bob")
	r.Cmd("user", "add", "bob", "--secret", bob)
	conn := r.connect(direct, bob)
	lab.Check(t, conn.Download(500_000))
	lab.Eventually(t, "the download to be counted", func() bool { return r.User("bob").Total == testbed.WireBytes(conn) })
	before := r.User("bob")
	traffic := r.load()
	file := filepath.Join(r.Dir, "backup.db")
	r.Cmd("backup", file)
	r.refused([]string{"restore", file}, "stop")
	traffic.stop()

	t.Run("restore", func(t *testing.T) {
		other := newRig(t, "")
		other.edit("alice = ", "# ")
		other.refused([]string{"restore", other.Write("notes.txt", "not a store")}, "notes.txt")
		other.Cmd("restore", file)
		other.Start()
		after := other.User("bob")
		if after.Total < 500_000 || after.Total > before.Total+1000 || !reflect.DeepEqual(after.Links, before.Links) {
			t.Errorf("%+v became %+v", before, after)
		}
		other.connect(direct, bob)
		other.connect(direct, alice) // whom only the old host's config listed
	})
}
