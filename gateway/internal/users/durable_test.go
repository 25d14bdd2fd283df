package users

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

const victimStore = "USERS_TEST_VICTIM"

// The test starts itself as the victim, which adds users until it is killed and prints each one's name.
func TestAcknowledgedChangesAndFlushedUsageSurviveAKill(t *testing.T) {
	if path := os.Getenv(victimStore); path != "" {
		d := serve(t, Options{Path: path})
		d.connect("ann", home).Spend(true, 1000) // never released, and no flush is asked for
		for i := 0; i < 30_000; i++ {
			name := fmt.Sprint("user_", i)
			d.add(name, nil)
			fmt.Println(name)
			time.Sleep(2 * time.Millisecond)
		}
		return
	}
	t.Parallel()
	path := storePath(t)
	watcher := serve(t, Options{Path: path})
	watcher.add("ann", nil)
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimStore+"="+path)
	out, err := victim.StdoutPipe()
	check(t, err)
	check(t, victim.Start())
	lines := bufio.NewScanner(out)
	var acknowledged []string
	for len(acknowledged) < 20 || watcher.view("ann").Total.Up == 0 {
		if !lines.Scan() || !strings.HasPrefix(lines.Text(), "user_") {
			t.Fatalf("the victim says %q", lines.Text())
		}
		acknowledged = append(acknowledged, lines.Text())
	}
	watcher.close() // so that the victim's log is left for the next start to recover
	check(t, victim.Process.Kill())
	for lines.Scan() {
		acknowledged = append(acknowledged, lines.Text())
	}
	_ = victim.Wait() // it was killed

	d := serve(t, Options{Path: path})
	if i := slices.IndexFunc(acknowledged, func(name string) bool { return d.ByName(name) == nil }); i >= 0 {
		t.Errorf("%s was lost", acknowledged[i])
	}
	if d.connect("ann", home); d.view("ann").Used != 1000 {
		t.Errorf("%d bytes are billed", d.view("ann").Used)
	}
}

func TestARestoreBringsUsersOfFilesThatAreNotThere(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file, backup := writeFile(t, filepath.Join(dir, "config.py"), "listed."), filepath.Join(dir, "backup")
	d := serve(t, Options{Sources: listFiles(file)})
	d.add("ann", nil)
	d.move("ann", "w", 1, 2)
	d.move("listed", "w", 10, 20)
	check(t, d.Flush())
	check(t, d.Store().Backup(t.Context(), backup))

	path := storePath(t)
	_, err := store.Restore(backup, path, func(*store.User) bool { return false })
	check(t, err)
	d = serve(t, Options{Path: path})
	d.move("listed", "w", 100, 0)
	if v := d.view("listed"); v.Secret != secretOf("listed") || v.Used != 130 || v.Source != "" || d.view("ann").Used != 3 {
		t.Errorf("came back as %+v", v)
	}

	// Once the file is there it owns the user again, so removing them from it removes them.
	commit, err := d.Prepare(listFiles(file))
	check(t, err)
	commit()
	check(t, d.Flush())
	writeFile(t, file, "other.")
	d.await("ann other")
}

// testdata/v1.db was written by the first release, and is never regenerated.
func TestAStoreOfVersion1Opens(t *testing.T) {
	t.Parallel()
	image, err := os.ReadFile("testdata/v1.db")
	check(t, err)
	wall := clockAt(t, "2030-01-16 12:00:00")
	d := serve(t, Options{Path: writeFile(t, storePath(t), string(image)), Sources: listFiles("/etc/mmgate/gone/config8080.py"), now: wall.now})

	want := record.User{
		Name: "Аня", Secret: secretOf("Аня"), Period: record.Monthly, Expires: 2_000_000_000, AdTag: record.AdTag{15: 1},
		MaxConns: record.LimitOf(8), MaxAddrs: record.LimitOf(2), Quota: record.LimitOf(50e9), RateUp: 125_000, RateDown: 1_250_000,
	}
	if v := d.view("Аня"); v.User != want || v.Used != 330 || v.Total != (store.Traffic{Up: 1110, Down: 2220, Connects: 3}) {
		t.Errorf("read %+v", v)
	}
	if v := d.view("shared"); !v.Shared || v.Total.Down != 5000 || v.Edge.Down != 0 {
		t.Errorf("read %+v", v)
	}
	if d.names() != "disabled listed shared Аня" || d.view("disabled").Status != reason.Disabled || d.BySecret(secretOf("listed")) == nil {
		t.Errorf("the users are %q", d.names())
	}
	rows, err := d.Usage(t.Context(), store.Query{Name: "Аня", ByDay: true, ByWorker: true})
	check(t, err)
	var history []string
	for _, row := range rows {
		history = append(history, fmt.Sprint(row.Day, " ", row.Worker, " ", row.Bytes()))
	}
	if got := strings.Join(history, ", "); got != "2029-12-31 127.0.0.1:8080 3000, 2030-01-15 telegram 300, 2030-01-15 127.0.0.1:8080 30" {
		t.Errorf("the history is %s", got)
	}
	d.add("new", nil)
}
