// Package pyconfig reads the config.py of an mtprotoproxy worker.
//
// The file is parsed, not run. The parser knows the part of Python that settings
// are written in: assignments, literals, arithmetic and os.environ. Anything else
// makes the file a program, which runs only if the operator names an interpreter.
package pyconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"syscall"
	"time"

	"mmgate/gateway/internal/users/record"
)

const (
	maxFileSize = 128 << 20
	maxTokens   = 20_000_000 // a million users with every limit take 16 million
	maxDepth    = 50         // of brackets and signs
	maxBuilt    = 64 << 20   // bytes that operators and calls may make or search
	maxWarnings = 1000
)

// ErrProgram is the cause of refusing a file that would have to be run.
var ErrProgram = errors.New("the file is a program")

// File is what a config.py says.
type File struct {
	Users       []record.User // in the file's order, less those with a bad value
	Warnings    []string      // each starts with the file's name
	Refused     []string      // those of the Warnings that leave a user out
	Worker      Worker
	Environment []string // the variables that it asks for

	vars *dict
}

// Reader reads config.py files. The zero value never runs one.
type Reader struct {
	Python string // the interpreter for files that are programs

	timeout time.Duration // zero for runTimeout
}

// Read reads the file at path. Its errors and warnings never hold a secret.
func (r Reader) Read(ctx context.Context, path string) (*File, error) {
	source, err := Load(path)
	if err != nil {
		return nil, err
	}
	return r.Parse(ctx, path, source)
}

// Parse is Read for what Load returned, whatever the file holds by now.
func (r Reader) Parse(ctx context.Context, path string, source []byte) (*File, error) {
	s, err := evaluate(path, source, os.LookupEnv)
	if err != nil && r.Python != "" {
		s, err = r.run(ctx, path, source)
	}
	if err != nil {
		return nil, err
	}
	return s.file()
}

// Load returns the bytes of a file that is within the bounds, and kept its size while it was read.
func Load(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a FIFO would wait
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("read users: %w; let the gateway's user read it (`sudo mmgate check` prints how)", err)
	} else if err != nil {
		return nil, fmt.Errorf("read users: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, fmt.Errorf("read users: %w", err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: not a regular file; name the worker's config.py itself", path)
	case info.Size() > maxFileSize:
		return nil, fmt.Errorf("%s: larger than %d MiB; split the users over several files", path, maxFileSize>>20)
	}
	source := make([]byte, info.Size()+1)
	n, err := io.ReadFull(f, source)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("read users: %w", err)
	}
	if n != len(source)-1 {
		return nil, fmt.Errorf("%s: changed while it was read; write a new file and rename it into place", path)
	}
	if plainlyTooLong(source) {
		return nil, fmt.Errorf("%s: more than %d names, values and signs; split the users over several files", path, maxTokens)
	}
	return source[:n], nil
}

// plainlyTooLong sees in milliseconds what the lexer would find after seconds and a gigabyte: each
// separator, and each line, stands for two tokens at least.
func plainlyTooLong(source []byte) bool {
	separators := 0
	for _, c := range []byte(",:;=+*") {
		separators += bytes.Count(source, []byte{c})
	}
	return 2*max(separators, bytes.Count(source, []byte{'\n'})) > maxTokens
}

// fault is an error at a line of a file. The lexer, the parser and the
// expressions panic with one, and evaluate returns it.
type fault struct {
	path    string
	line    int
	text    string
	program bool
}

func (f *fault) Error() string {
	text := hideSecrets(f.text)
	if f.program {
		text += " makes this file a program, and programs are not run; write plain values," +
			` or set python = "/usr/bin/python3" under [users] to have it run`
	}
	return place(f.path, f.line) + ": " + text
}

func (f *fault) Is(target error) bool { return f.program && target == ErrProgram }

func fail(line int, format string, args ...any) {
	panic(&fault{line: line, text: fmt.Sprintf(format, args...)})
}

// failProgram takes the thing that cannot be parsed, such as "a call of open".
func failProgram(line int, format string, args ...any) {
	panic(&fault{line: line, text: fmt.Sprintf(format, args...), program: true})
}

func place(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, line)
}

var secretLike = regexp.MustCompile(`[0-9a-fA-F]{16,}`)

// hideSecrets is for messages that quote the file: a secret that has lost its quotes reads as a name.
func hideSecrets(text string) string { return secretLike.ReplaceAllString(text, "[secret]") }
