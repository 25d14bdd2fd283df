package cli

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// An operator types commands at a bed.
type operator struct {
	*testbed.Bed
	t *testing.T
}

// stopped returns a bed whose gateway does not run yet.
func stopped(t *testing.T, tables string) operator {
	t.Parallel()
	return operator{testbed.EveryPath(t, tables), t}
}

func running(t *testing.T, tables string) operator {
	o := stopped(t, tables)
	o.Start()
	return o
}

// run runs a command line that has no quoting and must succeed.
func (o operator) run(line string) string {
	o.t.Helper()
	return o.Cmd(strings.Fields(line)...)
}

// fails checks a command's exit status, and that its complaint holds the words.
func (o operator) fails(code int, line, words string) {
	o.t.Helper()
	result := o.Try(strings.Fields(line)...)
	if result.Code != code || !strings.Contains(result.Stderr, words) {
		o.t.Errorf("mmgate %s: exit %d, want %d and %q\n%s", line, result.Code, code, words, result.Output())
	}
}

// add makes a user whose secret is mt.Secret(name).
func (o operator) add(name, flags string) string {
	o.t.Helper()
	return o.Cmd(append(strings.Fields("user add --secret "+mt.Secret(name)+" "+flags), "--", name)...)
}

func parse[T any](t *testing.T, text string) (v T) {
	t.Helper()
	lab.Check(t, json.Unmarshal([]byte(text), &v))
	return v
}

// matches checks that text has each pattern, where a space stands for any run of them.
func matches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !has(text, pattern) {
			t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

func has(text, pattern string) bool {
	return regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(text)
}

// wantEscaped fails for output in which one of the hostile names could steer a terminal or forge a line.
func wantEscaped(t *testing.T, what, text string) {
	t.Helper()
	if strings.ContainsAny(text, "\x1b\a\t\u009b\u202e") || strings.Contains(text, "two\nlines") {
		t.Errorf("%s is not plain text:\n%q", what, text)
	}
}
