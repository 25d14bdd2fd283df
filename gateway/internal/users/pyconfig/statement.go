package pyconfig

import (
	"fmt"
	"slices"
	"strings"
)

// scope is a file's variables, and what there is to say about them.
type scope struct {
	path     string
	vars     *dict
	getenv   func(string) (string, bool)
	asked    map[string]bool // the names given to getenv
	built    float64
	warnings []string
	lastLine int
	ran      bool // the values came from Python, so their lines are not the file's
}

func (s *scope) place(line int) string {
	if s.ran {
		line = 0
	}
	return place(s.path, line)
}

func (s *scope) environment(name string) (string, bool) {
	s.asked[name] = true
	return s.getenv(name)
}

func (s *scope) warn(line int, format string, args ...any) {
	if len(s.warnings) < maxWarnings {
		s.warnings = append(s.warnings, s.place(line)+": "+fmt.Sprintf(format, args...))
	} else if len(s.warnings) == maxWarnings {
		s.warnings = append(s.warnings, s.path+": more warnings are left out")
	}
}

func evaluate(path string, source []byte, getenv func(string) (string, bool)) (*scope, error) {
	s := &scope{path: path, getenv: getenv}
	return s, s.evaluate(source)
}

// evaluate carries out the file's statements, one by one.
func (s *scope) evaluate(source []byte) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *fault:
			cause.path, err = s.path, cause
		default:
			panic(cause)
		}
	}()
	s.vars, s.asked = newDict(), map[string]bool{}
	p := parser{scope: s, lexer: lexer{rest: decode(source), line: 1}}
	for p.advance(); p.token.kind != endOfFile; p.advance() {
		p.statement()
		for p.accept(";") && p.token.kind != endOfLine {
			p.statement()
		}
	}
	p.lastLine = p.lexer.line
	return nil
}

var programWords = []string{"if", "for", "while", "with", "try", "def", "class", "async", "await", "lambda",
	"raise", "assert", "global", "yield", "@", ":=", "~", "^", "&", ">>", ">>=", "&=", "^="}

func (p *parser) statement() {
	switch line := p.token.line; {
	case p.accept("pass"):
	case p.accept("import"):
		p.imports("")
	case p.accept("from"):
		module := p.dottedName()
		p.expect("import")
		p.imports(module + ".")
	case p.accept("del"):
		p.operand().target(line).remove()
	default:
		p.assignment()
	}
	if p.token.kind != endOfLine && !p.at(";") {
		p.unexpected("the end of the line")
	}
}

func (p *parser) dottedName() string {
	if p.at(".") || p.at("*") {
		failProgram(p.token.line, "this import")
	}
	parts := []string{p.name()}
	for p.accept(".") {
		parts = append(parts, p.name())
	}
	return strings.Join(parts, ".")
}

// imports only binds names: a module makes the file a program where it is used.
func (p *parser) imports(prefix string) {
	bracketed := prefix != "" && p.accept("(")
	for more := true; more && !p.at(")"); more = p.accept(",") {
		line := p.token.line
		full := p.dottedName()
		name, _, _ := strings.Cut(full, ".")
		if p.accept("as") {
			name = p.name()
		} else {
			full = name
		}
		p.spend(float64(len(prefix)), line)
		if strings.ToUpper(name) == name {
			failProgram(line, "importing %s", name)
		}
		p.vars.set(name, symbol(prefix+full), line)
	}
	if bracketed {
		p.expect(")")
	}
}

var updates = []string{"+=", "-=", "*=", "/=", "//=", "%=", "**=", "<<=", "|="}

func (p *parser) assignment() {
	line := p.token.line
	last := p.expressions()
	if op := p.token; slices.Contains(updates, op.text) {
		p.advance()
		op.text = strings.TrimSuffix(op.text, "=")
		t, old, operand := last.target(line), last.eval(), p.expressions().eval()
		if d, ok := old.(*dict); ok && op.text == "|" {
			p.update(d, operand, line) // in place, so that other names for it see the change
		} else {
			t.set(p.binary(op, old, operand))
		}
		return
	}
	if last.place != nil && p.accept(":") {
		if p.expression(); !p.at("=") {
			fail(line, "a colon where = should be; write NAME = value")
		}
	}
	var targets []expr
	for p.accept("=") {
		targets, last = append(targets, last), p.expressions()
	}
	if p.token.kind != endOfLine && !p.at(";") {
		return // the caller reports it, before a value can fail for a lesser reason
	}
	if len(targets) == 0 && last.place != nil {
		fail(line, "the line assigns nothing; %s", halfWritten)
	}
	v := last.eval()
	for _, t := range targets {
		t.target(line).set(v)
	}
}

// target is a variable or an entry of a dict.
type target struct {
	in   *dict
	key  value
	line int
}

func (e expr) target(line int) target {
	if e.place == nil {
		failProgram(line, "this assignment")
	}
	return e.place()
}

func (t target) set(v value) { t.in.set(t.key, v, t.line) }

func (t target) remove() {
	key := hashable(t.key, t.line)
	if _, ok := t.in.get(key); !ok {
		fail(t.line, "del of something that is not there; remove the line")
	}
	t.in.remove(key)
}
