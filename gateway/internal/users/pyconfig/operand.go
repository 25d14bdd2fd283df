package pyconfig

import (
	"slices"
	"strings"
)

var (
	constants = map[string]value{"True": true, "False": false, "None": nil}
	// Bots paste in the output of json.dumps.
	jsonConstants = map[string]value{"true": true, "false": false, "null": nil}
	keywords      = append([]string{"and", "or", "not", "in", "is", "else", "elif", "import", "from", "as", "del",
		"pass", "return", "break", "continue", "except", "finally", "nonlocal", "True", "False", "None"}, programWords...)
)

func (p *parser) name() string {
	t := p.token
	if t.kind != word || slices.Contains(keywords, t.text) {
		p.unexpected("a name or a value")
	}
	p.advance()
	return t.text
}

// operand reads an atom with the attributes, calls and indexes that follow it.
func (p *parser) operand() expr {
	line, isName, depth := p.token.line, p.token.kind == word, p.depth
	e := p.atom()
	for p.at(".") || p.at("(") || p.at("[") {
		p.nest()
		e = p.trailer(e)
	}
	if p.depth = depth; !isName {
		return e
	}
	whole := e
	e.compute = func() value {
		v := whole.eval()
		if name, ok := v.(symbol); ok {
			failProgram(line, "the use of %s", name)
		}
		return v
	}
	return e
}

func (p *parser) trailer(e expr) expr {
	line := p.token.line
	if p.accept("[") {
		return p.index(e, line)
	}
	if p.accept("(") {
		args := p.arguments(line)
		return expr{compute: func() value {
			name, ok := e.eval().(symbol)
			if !ok {
				fail(line, "brackets follow a value; look for a missing comma or sign")
			}
			return p.callFunction(name, args())
		}}
	}
	p.expect(".")
	name := p.name()
	if p.accept("(") {
		args := p.arguments(line)
		return expr{compute: func() value { return p.callMethod(e.eval(), name, args()) }}
	}
	return expr{compute: func() value {
		module, ok := e.eval().(symbol)
		if !ok {
			failProgram(line, "the use of .%s", name)
		}
		p.spend(float64(len(module)), line)
		return module + "." + symbol(name)
	}}
}

func (p *parser) index(container expr, line int) expr {
	var key expr
	if !p.at(":") {
		key = p.expressions()
	}
	if p.at(":") {
		failProgram(line, "a slice")
	}
	p.expect("]")
	return expr{
		compute: func() value { return p.item(container.eval(), key.eval(), line) },
		place: func() target {
			d, ok := container.eval().(*dict)
			if !ok {
				failProgram(line, "a change to something other than a dict")
			}
			return target{d, key.eval(), line}
		},
	}
}

func (p *parser) arguments(line int) func() call {
	var positional []expr
	var named []pair
	for more := true; more && !p.at(")"); more = p.accept(",") {
		t := p.token
		if p.at("*") {
			failProgram(t.line, "unpacking with *")
		} else if p.accept("**") {
			named = append(named, pair{value: p.expression(), line: t.line, spread: true})
		} else if e := p.expression(); t.kind == word && p.accept("=") {
			named = append(named, pair{key: expr{constant: t.text}, value: p.expression(), line: t.line})
		} else {
			positional = append(positional, e)
		}
	}
	p.expect(")")
	return func() call { return call{evalAll(positional), p.fill(newDict(), named), line} }
}

func (p *parser) atom() expr {
	t := p.token
	switch {
	case t.kind == literal:
		return expr{constant: p.literals()}
	case p.accept("{"):
		return p.braces()
	case p.accept("("):
		return p.sequence(")")
	case p.accept("["):
		return p.sequence("]")
	case p.at("*"):
		failProgram(t.line, "unpacking with *")
	}
	if v, ok := constants[t.text]; ok {
		p.advance()
		return expr{constant: v}
	}
	name, line := p.name(), t.line
	called := p.at("(")
	return expr{
		compute: func() value { return p.variable(name, called, line) },
		place:   func() target { return target{p.vars, name, line} },
	}
}

// literals joins strings that stand side by side.
func (p *parser) literals() value {
	v := p.token.value
	for p.advance(); p.token.kind == literal; p.advance() {
		_, isText := v.(string)
		if _, nextIsText := p.token.value.(string); !isText || !nextIsText {
			p.unexpected("a comma")
		}
		v = p.binary(token{text: "+", line: p.token.line}, v, p.token.value)
	}
	return v
}

func (s *scope) variable(name string, called bool, line int) value {
	if e, ok := s.vars.get(name); ok {
		return e.value
	}
	if v, ok := jsonConstants[name]; ok {
		s.warn(line, "%s is JSON, which the worker cannot load; write True, False or None", name)
		return v
	}
	if !builtins[name] && !called && name != "__file__" && name != "bytes" {
		fail(line, "%.60s has no value; put it in quotes, or assign it above", name)
	}
	return symbol(name)
}

func (p *parser) sequence(closing string) expr {
	if p.accept(closing) {
		return expr{constant: tuple{}}
	}
	e := p.expression()
	if p.at(",") || closing != ")" {
		e = p.restOfTuple(e, closing)
	}
	p.expect(closing)
	return e
}

func (p *parser) restOfTuple(first expr, closing string) expr {
	items := []expr{first}
	for p.accept(",") && p.token.kind != endOfLine && (closing == "" || !p.at(closing)) {
		items = append(items, p.expression())
	}
	return expr{compute: func() value { return tuple(evalAll(items)) }}
}

func evalAll(items []expr) []value {
	values := make([]value, len(items))
	for i, e := range items {
		values[i] = e.eval()
	}
	return values
}

// pair is key: value, or **value.
type pair struct {
	key, value expr
	line       int
	spread     bool
}

// braces reads a dict or a set. Leading constant pairs, as in a plain list of users, go straight into the dict.
func (p *parser) braces() expr {
	const largeDict = 1000 // from here on, counting the entries ahead is cheaper than growing
	d, pairs, reserved := newDict(), []pair(nil), false
	for more := true; more && !p.at("}"); more = p.accept(",") {
		item := pair{line: p.token.line}
		if item.spread = p.accept("**"); !item.spread {
			if item.key = p.expression(); len(pairs)+len(d.entries) == 0 && (p.at(",") || p.at("}")) {
				set := p.restOfTuple(item.key, "}")
				p.expect("}")
				return set
			}
			p.expect(":")
		}
		item.value = p.expression()
		if len(pairs) == 0 && !item.spread && item.key.compute == nil && item.value.compute == nil {
			d.set(item.key.constant, item.value.constant, item.line)
			if len(d.entries) == largeDict && !reserved {
				rest, _, _ := strings.Cut(p.lexer.rest, "}")
				d.reserve(strings.Count(rest, ":"))
				reserved = true
			}
		} else {
			pairs = append(pairs, item)
		}
	}
	if !p.accept("}") {
		p.unexpected("a comma or }")
	}
	return expr{compute: func() value { return p.fill(d, pairs) }}
}

func (s *scope) fill(d *dict, pairs []pair) *dict {
	for _, item := range pairs {
		if item.spread {
			s.update(d, item.value.eval(), item.line)
		} else {
			d.set(item.key.eval(), item.value.eval(), item.line)
		}
	}
	return d
}
