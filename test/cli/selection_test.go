package cli

import (
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// listed returns the names that `user ls` prints, which must be the same with --json.
func (o operator) listed(flags string) string {
	o.t.Helper()
	var inTable, inJSON []string
	for line := range strings.Lines(o.run("user ls " + flags)) {
		inTable = append(inTable, strings.Fields(line)[0])
	}
	for _, u := range parse[[]struct{ Username string }](o.t, o.run("user ls --json "+flags)) {
		inJSON = append(inJSON, u.Username)
	}
	names := strings.Join(inTable[1:], " ")
	if names != strings.Join(inJSON, " ") {
		o.t.Errorf("user ls %s lists %q, but with --json %q", flags, names, inJSON)
	}
	return names
}

func TestFiltersChooseWhomToListChangeAndRemove(t *testing.T) {
	o := running(t, "[users.secrets]\n"+testbed.Secrets("filed"))
	o.add("alice", "--expires 5d --quota 100kB")
	o.add("bob", "--expires 2d")
	o.add("carol", "--expires 2001-01-01")
	o.add("dave", "")
	c := o.Connect(testbed.Direct, "alice")
	lab.Check(t, c.Download(85_000))
	lab.EventuallyEqual(t, "alice's bill", testbed.WireBytes(c), func() int64 { return o.User("alice").Used })
	for flags, want := range map[string]string{
		"--status expired,disabled": "carol", "--expires-within 1w --sort expires": "bob alice", "--used-over 80%": "alice",
		"--used-over 1MB": "", "--reverse --limit 2 --offset 1": "dave carol", "A --status ok": "alice dave",
	} {
		if got := o.listed(flags); got != want {
			t.Errorf("user ls %s: %q, want %q", flags, got, want)
		}
	}
	matches(t, o.Try("user", "ls", "--limit", "2").Stderr, `these are 2 of 5 users`)

	before := o.run("user export")
	result := o.Try("user", "set", "--status", "ok", "--extend", "30d")
	matches(t, result.Output(), `^2 users would be changed`, `^1 user skipped: no expiry`, `^1 user skipped: listed in a file`, `add --yes`)
	o.fails(1, "user rm --status expired", "add --yes")
	for line, words := range map[string]string{
		"user rm --yes": "name a user", "user rm alice --status ok --yes": "not both", "user rm --search= --yes": "empty",
		"user rm --online=false --yes": "name a user", "user set --all --status ok --disable --yes": "not both",
		"user set --all --new-secret --yes": "one user", "user ls --used-over 50": "unit", "user ls --status active": "expired",
	} {
		o.fails(2, line, words)
	}
	if result.Code != 1 || o.run("user export") != before {
		t.Fatalf("without --yes: exit %d, and the users are\n%s", result.Code, o.run("user export"))
	}

	matches(t, o.run("user set --status ok --extend 30d --yes"), `^2 users changed`)
	matches(t, o.run("user rm --status expired --yes"), `^1 user removed`)
	if got := o.listed("--expires-within 33d") + "; " + o.listed(""); got != "bob; alice bob dave filed" {
		t.Errorf("afterwards: %q", got)
	}
}

func TestFlagsThatWouldNotDoWhatWasMeantAreRefused(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	before := o.run("user export")
	o.fails(1, "user set alice --extend 30d", "never expires")
	o.fails(1, "user set alice --renew 30d --quota 5GB", "never expires")
	o.fails(2, "user set alice --quota 50", "unit")
	o.fails(2, "user add bob --quota 50", "unit")
	if after := o.run("user export"); after != before {
		t.Errorf("the users changed from\n%s\nto\n%s", before, after)
	}
}

func TestNoteStaysTextOnATerminal(t *testing.T) {
	o := running(t, "")
	note := "two\nlines \x1b[2J\u202e\u009b\t Иван " + strings.Repeat("long ", 20) + "end"
	wantEscaped(t, "user add", o.Cmd("user", "add", "alice", "--note", note))
	for line, want := range map[string]string{"user ls иван": `^alice .* two\\nlines .*…$`, "user why alice": `^note two\\nlines .* end$`} {
		wantEscaped(t, line, o.run(line))
		matches(t, o.run(line), want)
	}
	if got := parse[[]struct{ Note string }](t, o.run("user ls --json"))[0].Note; got != note {
		t.Errorf("the note in JSON is %q", got)
	}
	o.fails(2, "user set alice --note \xff", "UTF-8")
	if out := o.run("user set alice --note="); strings.Contains(out, "note") {
		t.Errorf("the note was not cleared:\n%s", out)
	}
}

func TestKickCutsOneUserAndChangesNothing(t *testing.T) {
	o := running(t, "[users.secrets]\n"+testbed.Secrets("alice", "bob"))
	cut := []*mt.Conn{o.Connect(testbed.Direct, "alice"), o.Connect(testbed.Spliced, "alice")}
	other := o.Connect(testbed.Direct, "bob")
	matches(t, o.run("user kick alice"), `^cut 2 connections of alice$`)
	for _, c := range cut {
		testbed.WantCut(t, c)
	}
	lab.Check(t, other.Echo(100))
	o.Connect(testbed.Direct, "alice")
	matches(t, o.run("user why alice"), `^status ok`, ` kicked`)
	o.fails(1, "user kick nobody", `no user "nobody"`)
}
