package logs

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// AccessSet is all the access logs of a gateway. It lives across reloads.
type AccessSet struct {
	log     *slog.Logger
	json    atomic.Bool
	dropped atomic.Uint64
	closing sync.WaitGroup

	mu   sync.Mutex
	logs map[string]*Access
}

// NewAccessSet returns an empty set, which reports lost lines to log.
func NewAccessSet(log *slog.Logger) *AccessSet { return &AccessSet{log: log} }

// Dropped counts the lines lost to a slow or failing output.
func (s *AccessSet) Dropped() uint64 { return s.dropped.Load() }

// AccessPlan holds open files. Call Commit or Abort.
type AccessPlan struct {
	set    *AccessSet
	format Format
	logs   map[string]*Access
	files  map[string]io.WriteCloser
}

// Prepare opens every path anew, which releases a rotated file. A path
// is a file's, "stdout", "stderr", a syslog receiver, or empty for no log; it may come twice.
func (s *AccessSet) Prepare(paths []string, format Format) (*AccessPlan, error) {
	s.mu.Lock()
	current := s.logs
	s.mu.Unlock()
	p := &AccessPlan{set: s, format: format, logs: map[string]*Access{}, files: map[string]io.WriteCloser{}}
	for _, path := range paths {
		if path == "" || p.files[path] != nil {
			continue
		}
		file, err := s.open(path)
		if err != nil {
			p.Abort()
			return nil, fmt.Errorf("access_log: %w; make its folder, and let the gateway's user write there", err)
		}
		if p.files[path], p.logs[path] = file, current[path]; current[path] == nil {
			p.logs[path] = newAccess(s, path)
			p.logs[path].queue.out = file
		}
	}
	return p, nil
}

func (s *AccessSet) open(path string) (io.WriteCloser, error) {
	if stream := standardStream(path); stream != nil {
		return stream, nil
	}
	if strings.HasPrefix(path, SyslogPrefix) {
		receiver, err := ParseSyslog(path)
		return newSyslogWriter(receiver, func(err error) {
			s.dropped.Add(1)
			s.reportLoss(path, 1, err)
		}), err
	}
	// Without O_NONBLOCK, opening a FIFO waits for its reader.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	if errors.Is(err, syscall.ENXIO) { // a FIFO with no reader yet; opened like this, it holds lines for one
		return os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	}
	return file, err
}

func (s *AccessSet) reportLoss(path string, lines uint64, err error) {
	if err != nil {
		s.log.Error("cannot write the access log", "path", path, "dropped", lines, "error", err)
	} else {
		s.log.Warn("access log lines dropped: the output is too slow", "path", path, "dropped", lines)
	}
}

// IsStandardStream reports whether an access log's name stands for standard output or standard error.
func IsStandardStream(name string) bool { return standardStream(name) != nil }

func standardStream(name string) *os.File {
	switch name {
	case "stdout", "/dev/stdout": // under systemd it is a socket, which cannot be opened
		return os.Stdout
	case "stderr", "/dev/stderr":
		return os.Stderr
	}
	return nil
}

func closeLog(file io.WriteCloser) {
	if file != nil && file != os.Stdout && file != os.Stderr {
		file.Close()
	}
}

// Log returns the log for one of the plan's paths, and nil for the empty one. A
// path that stays keeps its Access, so older connections write to the new file.
func (p *AccessPlan) Log(path string) *Access { return p.logs[path] }

// Abort closes what Prepare opened. After Commit it does nothing.
func (p *AccessPlan) Abort() {
	for _, file := range p.files {
		closeLog(file)
	}
	p.files = nil
}

// Commit switches to the new files, and closes the logs that the plan lacks.
func (p *AccessPlan) Commit() {
	s := p.set
	s.mu.Lock()
	defer s.mu.Unlock()
	s.json.Store(p.format == JSON || p.format == MMProxy)
	for path, a := range s.logs {
		if p.logs[path] != a {
			s.closeAfter(a.file, a.queue.flush(true))
		}
	}
	for path, a := range p.logs {
		s.switchTo(a, p.files[path])
	}
	s.logs, p.files = p.logs, nil
}

func (s *AccessSet) closeAfter(file io.WriteCloser, unused <-chan struct{}) {
	s.closing.Go(func() {
		await(unused)
		closeLog(file)
	})
}

// Reopen opens every log anew, which releases the files that were rotated. A log that cannot be opened
// goes on in its old file.
func (s *AccessSet) Reopen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, a := range s.logs {
		file, err := s.open(path)
		if err != nil {
			s.log.Error("cannot reopen the access log; it goes on in the old file", "error", err)
			continue
		}
		s.switchTo(a, file)
	}
}

func (s *AccessSet) switchTo(a *Access, file io.WriteCloser) {
	s.closeAfter(a.file, a.queue.redirect(file))
	a.file = file
}

// Close flushes and closes every log. It waits 2 s at most.
func (s *AccessSet) Close() {
	(&AccessPlan{set: s}).Commit()
	s.closing.Wait()
}
