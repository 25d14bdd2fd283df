// Package handover starts a successor process, gives it the listening sockets, and learns whether it serves.
//
// The successor finds a JSON manifest in its environment, which names the descriptors that it has
// inherited. It writes one line to the control socket: "ready", or "error: " and the cause. The two
// processes may be of different releases, so fields and streams are only ever added, and each side
// passes over those it does not know.
package handover

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	variable = "MMGATE_HANDOVER"

	control     = "control" // the name of the one stream that is ours
	readyLine   = "ready\n"
	errorPrefix = "error: "
)

type manifest struct {
	Sockets     map[string][]int `json:"sockets"`
	SocketsFile int              `json:"sockets_file,omitempty"` // a descriptor, in place of a long Sockets
	Streams     map[string]int   `json:"streams"`
	Note        json.RawMessage  `json:"note"`
}

// Streams are connected sockets between the two processes, by name.
type Streams map[string]*os.File

// Close closes them all, which ends every read and write on them.
func (s Streams) Close() {
	for _, f := range s {
		f.Close()
	}
}

// Predecessor is the process that started this one.
type Predecessor struct {
	Sockets map[string][]int // now the caller's
	Streams Streams
}

// Inherit returns nil if this process is no successor. Otherwise it fills in note.
// It works once, since the descriptors can have only one owner.
func Inherit(note any) (*Predecessor, error) {
	text, ok := os.LookupEnv(variable)
	if !ok {
		return nil, nil //nolint:nilnil // having no predecessor is no error
	}
	_ = os.Unsetenv(variable) // fails only for an invalid name
	var m manifest
	err := json.Unmarshal([]byte(text), &m)
	if err == nil {
		err = json.Unmarshal(m.Note, note)
	}
	if err == nil && m.SocketsFile != 0 {
		m.Sockets, err = readSockets(m.SocketsFile)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; only `mmgate upgrade` should set it", variable, err)
	}
	for _, fds := range m.Sockets {
		for _, fd := range fds {
			unix.CloseOnExec(fd)
		}
	}
	p := &Predecessor{Sockets: m.Sockets, Streams: Streams{}}
	for name, fd := range m.Streams {
		unix.CloseOnExec(fd)
		p.Streams[name] = os.NewFile(uintptr(fd), name)
	}
	return p, nil
}

// Report tells the predecessor that we serve, or why we will not.
func (p *Predecessor) Report(failure error) {
	line := readyLine
	if failure != nil {
		line = errorPrefix + strings.ReplaceAll(failure.Error(), "\n", "; ") + "\n"
	}
	_, _ = p.Streams[control].WriteString(line) // a predecessor that has died needs no answer
	p.Streams[control].Close()
}
