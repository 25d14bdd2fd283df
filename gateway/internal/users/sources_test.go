package users

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
)

func (d testDir) await(names string) {
	d.t.Helper()
	eventually(d.t, "the users are "+names, func() bool { return d.names() == names && len(d.FileErrors()) == 0 })
}

func TestFilesAreWatchedHoweverTheyAreReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	link, target := filepath.Join(dir, "config.py"), writeFile(t, filepath.Join(dir, "a"), "ann.")
	check(t, os.Symlink(target, link))
	d := serve(t, Options{Sources: listFiles(link)})
	c := d.connect("ann", home)

	writeFile(t, target, "bob.")
	d.await("bob")
	wantCut(t, c, reason.Removed)

	check(t, os.Rename(writeFile(t, filepath.Join(dir, "b"), "cat."), target))
	d.await("cat")

	check(t, os.Symlink(writeFile(t, filepath.Join(dir, "c"), "dan."), link+".new"))
	check(t, os.Rename(link+".new", link))
	d.await("dan")
}

func TestLastGoodUsersStayAlsoAcrossARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	one, two := writeFile(t, filepath.Join(dir, "one"), "ann bob."), writeFile(t, filepath.Join(dir, "two"), "ann cat.")
	opts := Options{Path: storePath(t), Sources: listFiles(one, two)}
	d := serve(t, opts)
	c := d.connect("bob", home)
	c.Spend(true, 5)

	writeFile(t, one, "ann b")
	writeFile(t, two, "ann dan.")
	eventually(t, "the good file applies", func() bool { return d.names() == "ann bob dan" && len(d.FileErrors()) == 1 })
	if _, err := d.Prepare(opts.Sources); err == nil || !strings.Contains(err.Error(), one+":1") || c.why() != reason.None {
		t.Errorf("a reload gives %v, and the connection is cut for %v", err, c.why())
	}
	c.Release()
	d.close()

	check(t, os.Remove(two))
	d = serve(t, opts)
	if d.names() != "ann bob dan" || len(d.FileErrors()) != 2 {
		t.Errorf("restarted with %q and errors %v", d.names(), d.FileErrors())
	}
	writeFile(t, one, "ann.")
	writeFile(t, two, "ann.")
	d.await("ann")
	writeFile(t, two, "bob.")
	d.await("ann bob")
	if v := d.view("bob"); v.Used != 5 || v.Source != two {
		t.Errorf("bob came back from %s having used %d", v.Source, v.Used)
	}
}

func TestAFileThatWasNeverGoodStopsTheStart(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "config.py"), "")
	if _, err := Open(Options{Path: storePath(t), Sources: listFiles(path)}); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestWhichSourceWins(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	one, two := writeFile(t, filepath.Join(dir, "one"), "ann=1 bob twin=bob."), writeFile(t, filepath.Join(dir, "two"), "bob cat=2 eve=dan.")
	sources := listFiles(one, two)
	sources.Inline = []record.User{user("ann")}
	if _, warnings, err := sources.Read(t.Context()); err != nil || len(warnings) != 2 ||
		!strings.Contains(warnings[0], `"ann"`) || !strings.Contains(warnings[1], `"twin"`) {
		t.Errorf("warnings %q, error %v", warnings, err)
	}

	d := serve(t, Options{})
	d.add("cat", nil)
	d.add("dan", nil)
	reload := func(s files.Sources) {
		commit, err := d.Prepare(s)
		check(t, err)
		commit()
	}
	reload(sources)
	for seed, name := range map[string]string{"ann": "ann", "bob": "bob", "2": "cat", "dan": "eve"} {
		if a := d.BySecret(secretOf(seed)); a == nil || a.Name() != name {
			t.Errorf("secret %q is not %s's", seed, name)
		}
	}
	if clashes := d.Clashes(); len(clashes) != 2 || clashes[0].Name != "cat" || clashes[1].Name != "dan" || d.view("bob").Source != one {
		t.Errorf("clashes: %v", clashes)
	}
	reload(listFiles(writeFile(t, one, "."), writeFile(t, two, ".")))
	if d.names() != "cat dan" || d.BySecret(secretOf("dan")).Name() != "dan" || d.view("cat").Secret != secretOf("cat") {
		t.Errorf("the store's users did not come back: %s", d.names())
	}
}

func TestWithNoFileWorkersAreProbedAsTheFirstListedUser(t *testing.T) {
	t.Parallel()
	var inline []record.User
	for i := range 50 {
		inline = append(inline, record.User{Name: fmt.Sprint("user", 50-i), Secret: [16]byte{byte(i + 1)}, Source: "mmgate.toml"})
	}
	d := serve(t, Options{Sources: files.Sources{Inline: inline}})
	if got, ok := d.WorkerSecret(8080, ""); !ok || got != inline[0].Secret {
		t.Errorf("got %s, %v", got.Hex(), ok)
	}
}

func TestAFileThatNeverKeepsStillIsFollowed(t *testing.T) {
	t.Parallel()
	restless, still := writeFile(t, tempFile(t), "ann bob."), writeFile(t, tempFile(t), "cat.")
	d := serve(t, Options{Sources: listFiles(restless, still)})
	c := d.connect("ann", home)
	writeFile(t, still, "dan.")
	for text, want := range map[string]string{"ann.": "ann dan", "ann eve fay.": "ann dan eve fay"} {
		eventually(t, "the users are "+want, func() bool {
			writeFile(t, restless, text)
			return d.names() == want
		})
	}
	if c.why() != reason.None {
		t.Errorf("a user who was in every version was cut for %v", c.why())
	}
}
