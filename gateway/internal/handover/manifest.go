package handover

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// longestVariable stays under Linux's MAX_ARG_STRLEN of 128 KiB, which a few thousand ports would pass.
const longestVariable = 100 << 10

// writeSockets returns a file in memory that lists the sockets, for manifest.SocketsFile.
func writeSockets(sockets map[string][]int) (*os.File, error) {
	fd, err := unix.MemfdCreate("sockets", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make the list of sockets: %w", err)
	}
	file := os.NewFile(uintptr(fd), "sockets")
	if err := json.NewEncoder(file).Encode(sockets); err != nil {
		file.Close()
		return nil, fmt.Errorf("write the list of sockets: %w", err)
	}
	return file, nil
}

// readSockets closes fd.
func readSockets(fd int) (sockets map[string][]int, err error) {
	file := os.NewFile(uintptr(fd), "sockets")
	defer file.Close()
	err = json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&sockets)
	return sockets, err
}
