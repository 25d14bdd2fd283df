package api

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const verifyTable = "[verify]\nlisten = \"127.0.0.1:9999\"\n"

func opening(name string) *mt.Opening {
	return mt.NewOpening(mt.Options{Secret: mt.Secret(name), Mode: mt.Secure})
}

func TestVerifyNamesTheUserAndLeavesTheReplayCacheAlone(t *testing.T) {
	b := startBot(t, verifyTable)
	b.add("alice")
	b.add("two\nlines")
	b.add("off", `"enabled": false`)
	conn := b.Edge.Dial("127.0.0.1:9999")
	answers := bufio.NewReader(conn)
	send := func(pieces ...[]byte) {
		for _, piece := range pieces {
			_, err := conn.Write(piece)
			lab.Check(t, err)
		}
	}
	want := func(line string) {
		t.Helper()
		got, err := answers.ReadString('\n')
		lab.Check(t, err)
		equal(t, "answer", got, line+"\n")
	}
	const isAlice = `{"success":true,"user":"alice"}`

	alice := opening("alice")
	send(alice.Flight[:1], alice.Flight[1:63], alice.Flight[63:])
	want(isAlice)
	c, err := alice.Open(b.Client.Dial(lab.Addr(lab.Edge4, testbed.Spliced.Port)))
	lab.Check(t, err)
	lab.Check(t, c.Echo(100))

	send(slices.Concat(alice.Flight, opening("stranger").Flight, opening("off").Flight, opening("two\nlines").Flight))
	want(isAlice)
	want(`{"success":false,"reason":"stranger"}`)
	want(`{"success":false,"reason":"disabled"}`)
	want(`{"success":true,"user":"two\nlines"}`)

	send(alice.Flight[:10])
	lab.Check(t, conn.CloseWrite())
	rest, err := io.ReadAll(answers)
	if len(rest) > 0 || err != nil {
		t.Errorf("half a request got %q and %v, want the end", rest, err)
	}
}

func TestPythonClientOutlivesTheGateway(t *testing.T) {
	b := startBot(t, verifyTable)
	b.add("alice")
	b.add("carol")
	worker := exec.Command(lab.Need(t, lab.Python), "-B", "-u", "-c", `
import sys, go_verifier
go_verifier.TIMEOUT, go_verifier.PAUSE = 60, 0
for number, line in enumerate(sys.stdin):
    handshake = bytes.fromhex(line)
    print(f"<{number}>", go_verifier.verify(handshake), list(go_verifier.candidates(handshake, {"bob": "", "alice": ""})))
`)
	worker.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(lab.Root(t), "scripts"), "MMGATE_VERIFY=127.0.0.1:9999")
	requests, err := worker.StdinPipe()
	lab.Check(t, err)
	process, asked := b.Edge.SpawnCmd(worker), 0
	want := func(name, answer string) {
		t.Helper()
		fmt.Fprintln(requests, hex.EncodeToString(opening(name).Flight))
		mark := fmt.Sprintf("<%d> ", asked)
		asked++
		process.Await("an answer", func() bool { return strings.Contains(process.Log(), mark) && strings.HasSuffix(process.Log(), "]\n") })
		_, got, _ := strings.Cut(process.Log(), mark)
		equal(t, name, strings.TrimSpace(got), answer)
	}
	want("alice", "('alice', 'ok') ['alice']")
	want("stranger", "(None, 'stranger') []")
	want("carol", "('carol', 'ok') ['bob', 'alice']")
	b.Kill()
	b.Start()
	want("alice", "('alice', 'ok') ['alice']")
	b.Kill()
	want("alice", "(None, 'unavailable') ['bob', 'alice']")
}
