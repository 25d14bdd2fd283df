package nginx

import (
	"fmt"
	"strings"
)

// maxDepth bounds nesting, and with it the parser's recursion.
const maxDepth = 32

// directive is one statement, with its block if it has one.
type directive struct {
	name    string
	args    []string
	block   []*directive
	isBlock bool
	file    string
	line    int
	text    string // as it is written
}

// describe puts a message after the directive's place and name.
func (d *directive) describe(format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s: %s", d.file, d.line, d.name, fmt.Sprintf(format, args...))
}

// arg returns the first argument, or "".
func (d *directive) arg() string {
	if d == nil || len(d.args) == 0 {
		return ""
	}
	return d.args[0]
}

// arguments is args, for a directive that may be nil.
func (d *directive) arguments() []string {
	if d == nil {
		return nil
	}
	return d.args
}

// scanner cuts text into words as ngx_conf_read_token does.
type scanner struct {
	file string
	rest string
	line int
}

// parse reads one file. It does not follow includes.
func parse(file, text string) ([]*directive, error) {
	s := scanner{file: file, rest: text, line: 1}
	if strings.Contains(text, "\r") && strings.Contains(text, "#") && !strings.Contains(strings.TrimSpace(text), "\n") {
		return nil, s.errorf(1, "lines end in CR alone, so the first comment swallows the rest; save it with LF")
	}
	return s.block(nil, 0)
}

func (s *scanner) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s; `nginx -t` must accept the file first", s.file, line, fmt.Sprintf(format, args...))
}

// block reads directives up to the brace that closes parent, or to the end of the file.
func (s *scanner) block(parent *directive, depth int) ([]*directive, error) {
	if depth > maxDepth {
		return nil, s.errorf(s.line, "blocks nest more than %d deep", maxDepth)
	}
	var list []*directive
	for {
		s.skipSpace()
		switch {
		case s.rest == "" && parent != nil:
			return nil, s.errorf(parent.line, `this block lacks its "}"`)
		case s.rest == "":
			return list, nil
		case s.rest[0] == '}' && parent != nil:
			s.advance(1)
			return list, nil
		case strings.ContainsRune("{};", rune(s.rest[0])):
			return nil, s.errorf(s.line, "unexpected %q", s.rest[:1])
		}
		d, err := s.directive(depth)
		if err != nil {
			return nil, err
		}
		list = append(list, d)
	}
}

func (s *scanner) directive(depth int) (*directive, error) {
	d := &directive{file: s.file, line: s.line}
	start := s.rest
	var words []string
	for s.rest != "" && !strings.ContainsRune("{};", rune(s.rest[0])) {
		word, err := s.word()
		if err != nil {
			return nil, err
		}
		words = append(words, word)
		s.skipSpace()
	}
	if s.rest == "" || s.rest[0] == '}' {
		return nil, s.errorf(d.line, `this directive lacks its ";"`)
	}
	d.name, d.args, d.isBlock = words[0], words[1:], s.advance(1) == "{"
	var err error
	if d.isBlock && strings.HasSuffix(d.name, "_by_lua_block") {
		err = s.skipLua(d)
	} else if d.isBlock {
		d.block, err = s.block(d, depth+1)
	}
	d.text = start[:len(start)-len(s.rest)]
	return d, err
}

func (s *scanner) advance(n int) string {
	taken := s.rest[:n]
	s.rest, s.line = s.rest[n:], s.line+strings.Count(taken, "\n")
	return taken
}

const spaces = " \t\r\n"

func (s *scanner) skipSpace() {
	for {
		s.advance(len(s.rest) - len(strings.TrimLeft(s.rest, spaces)))
		if !strings.HasPrefix(s.rest, "#") {
			return
		}
		comment, _, _ := strings.Cut(s.rest, "\n")
		s.advance(len(comment))
	}
}

var unescape = strings.NewReplacer(`\"`, `"`, `\'`, `'`, `\\`, `\`, `\t`, "\t", `\r`, "\r", `\n`, "\n")

// word reads a quoted or a bare word. Within a bare one, "#", "}" and the "{"
// of "${" are ordinary characters.
func (s *scanner) word() (string, error) {
	quote := s.rest[0]
	quoted := quote == '"' || quote == '\''
	for i := 0; i < len(s.rest); i++ {
		switch c := s.rest[i]; {
		case c == '\\':
			i++
		case quoted && i > 0 && c == quote:
			return unescape.Replace(s.advance(i + 1)[1:i]), nil
		case !quoted && strings.HasPrefix(s.rest[i:], "${"):
			i++
		case !quoted && strings.ContainsRune(spaces+";{", rune(c)):
			return unescape.Replace(s.advance(i)), nil
		}
	}
	if quoted {
		return "", s.errorf(s.line, "this quote is never closed")
	}
	return s.advance(len(s.rest)), nil
}

// skipLua passes over a block of Lua, which has its own syntax, by counting braces.
func (s *scanner) skipLua(d *directive) error {
	open := 1
	for i, c := range []byte(s.rest) {
		switch c {
		case '{':
			open++
		case '}':
			if open--; open == 0 {
				s.advance(i + 1)
				return nil
			}
		}
	}
	return s.errorf(d.line, `this block lacks its "}"`)
}
