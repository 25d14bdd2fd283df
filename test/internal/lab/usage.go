package lab

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the user and system time that the live processes have used.
func (p *Process) CPU() time.Duration {
	return time.Duration(p.sum(func(pid int) int64 {
		// The clock of clock_getcpuclockid(3) counts nanoseconds; /proc counts ticks.
		const cpuClockSched = 2
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|cpuClockSched), &used) != nil {
			return 0
		}
		return used.Nano()
	}))
}

// RSS returns the resident memory of the live processes, in bytes.
func (p *Process) RSS() int64 {
	return p.sum(func(pid int) int64 {
		// Unlike statm, this walks the page tables and is exact.
		_, rest, _ := strings.Cut(procFile(pid, "smaps_rollup"), "\nRss:")
		return numberAt(rest, 0) << 10
	})
}

// FDs returns how many descriptors the live processes hold.
func (p *Process) FDs() int {
	return int(p.sum(func(pid int) int64 {
		entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		return int64(len(entries))
	}))
}

// sum adds up a reading, which is 0 for a process that has just ended.
func (p *Process) sum(read func(pid int) int64) (total int64) {
	for _, pid := range p.Pids() {
		total += read(pid)
	}
	return total
}

// writersOf lists the processes whose standard output is path, oldest first.
func writersOf(path string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", pid)); target == path {
				pids = append(pids, pid)
			}
		}
	}
	const startTime = 19
	slices.SortFunc(pids, func(a, b int) int {
		return cmp.Or(cmp.Compare(numberAt(stat(a), startTime), numberAt(stat(b), startTime)), cmp.Compare(a, b))
	})
	return pids
}

// holdsDescriptors is false once a process is gone, or a zombie with no other
// thread left. Only then are its ports free.
func holdsDescriptors(pid int) bool {
	const threads = 17
	fields := stat(pid)
	return fields != "" && (fields[0] != 'Z' || numberAt(fields, threads) > 1)
}

// stat returns the fields of /proc/PID/stat that follow the command's name.
func stat(pid int) string {
	text := procFile(pid, "stat")
	return strings.TrimSpace(text[strings.LastIndexByte(text, ')')+1:])
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

func numberAt(text string, field int) int64 {
	fields := strings.Fields(text)
	if field >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseInt(fields[field], 10, 64)
	return n
}
