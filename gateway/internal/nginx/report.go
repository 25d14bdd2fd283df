package nginx

import "fmt"

// report gathers what the operator is told, and which servers cannot be converted.
type report struct {
	notes, warnings, errs []string
	said                  map[string]bool

	current *directive // the server being converted, or nil
	failed  map[*directive]bool
}

func newReport() *report {
	return &report{said: map[string]bool{}, failed: map[*directive]bool{}}
}

// say adds a message once, though an inherited directive is read for each server.
func (r *report) say(list *[]string, message string) {
	if !r.said[message] {
		r.said[message], *list = true, append(*list, message)
	}
}

// note tells of a difference that leaves traffic alone.
func (r *report) note(d *directive, format string, args ...any) {
	r.say(&r.notes, d.describe(format, args...))
}

// warn tells of a difference that a client or a backend could see, or of something that is lost.
func (r *report) warn(d *directive, format string, args ...any) {
	r.say(&r.warnings, d.describe(format, args...))
}

// fail tells why the current server cannot be converted.
func (r *report) fail(d *directive, format string, args ...any) {
	r.say(&r.errs, d.describe(format, args...))
	if r.current != nil {
		r.failed[r.current] = true
	}
}

func origin(d *directive) string { return fmt.Sprintf("%s:%d", d.file, d.line) }
