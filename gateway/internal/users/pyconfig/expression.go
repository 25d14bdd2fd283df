package pyconfig

import "slices"

// parser turns an expression into closures, so that a branch not taken is never evaluated.
// A chain such as a + b + c becomes a loop, so only nesting deepens the stack.
type parser struct {
	*scope
	lexer lexer
	token token
	depth int
}

type expr struct {
	constant value
	compute  func() value  // nil for a constant
	place    func() target // nil unless it can be assigned to
}

func (e expr) eval() value {
	if e.compute == nil {
		return e.constant
	}
	return e.compute()
}

func (p *parser) advance() { p.token = p.lexer.next() }

func (p *parser) at(text string) bool { return p.token.text == text }

func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected(text)
	}
}

func (p *parser) unexpected(want string) {
	switch t := p.token; {
	case slices.Contains(programWords, t.text):
		failProgram(t.line, "%q", t.text)
	case t.kind == literal:
		fail(t.line, "expected %s and found a value; look for a missing comma or quote here or just before", want)
	case t.text == "":
		fail(t.line, "expected %s and the line ends; %s", want, halfWritten)
	default:
		fail(t.line, "expected %s and found %.40q; look for a missing comma or quote here or just before", want, t.text)
	}
}

// nest is undone by p.depth--.
func (p *parser) nest() {
	if p.depth++; p.depth > maxDepth {
		fail(p.token.line, "nested more than %d deep; write it more simply", maxDepth)
	}
}

// expressions reads one expression, or a tuple without brackets.
func (p *parser) expressions() expr {
	first := p.expression()
	if !p.at(",") {
		return first
	}
	return p.restOfTuple(first, "")
}

func (p *parser) expression() expr {
	if rest := p.lexer.rest; p.token.kind == literal && rest != "" && (rest[0] == ':' || rest[0] == ',') {
		return expr{constant: p.literals()} // nearly all of a large file
	}
	p.nest()
	e := p.logical("or")
	if p.accept("if") {
		yes, condition := e, p.logical("or")
		p.expect("else")
		no := p.expression()
		e = expr{compute: func() value {
			if truth(condition.eval()) {
				return yes.eval()
			}
			return no.eval()
		}}
	}
	p.depth--
	return e
}

// logical reads a chain of "or" or of "and".
func (p *parser) logical(op string) expr {
	next := func() expr {
		if op == "or" {
			return p.logical("and")
		}
		return p.comparison()
	}
	first := next()
	if !p.at(op) {
		return first
	}
	terms := []expr{first}
	for p.accept(op) {
		terms = append(terms, next())
	}
	return expr{compute: func() (v value) {
		for _, term := range terms {
			if v = term.eval(); truth(v) == (op == "or") {
				break
			}
		}
		return v
	}}
}

var comparisons = []string{"==", "!=", "<", ">", "<=", ">=", "in", "not", "is"}

func (p *parser) comparison() expr {
	if p.accept("not") {
		p.nest()
		operand := p.comparison()
		p.depth--
		return expr{compute: func() value { return !truth(operand.eval()) }}
	}
	first := p.arithmetic(0)
	if !slices.Contains(comparisons, p.token.text) {
		return first
	}
	left, op := first, p.token
	if p.advance(); op.text == "not" {
		p.expect("in")
		op.text = "not in"
	} else if op.text == "is" && p.accept("not") {
		op.text = "is not"
	}
	right := p.arithmetic(0)
	if slices.Contains(comparisons, p.token.text) {
		failProgram(op.line, "a chain of comparisons")
	}
	return expr{compute: func() value { return p.compare(op, left.eval(), right.eval()) }}
}

// precedence lists the binary operators from the loosest.
var precedence = [][]string{{"|"}, {"<<"}, {"+", "-"}, {"*", "/", "//", "%"}}

func (p *parser) arithmetic(level int) expr {
	if level == len(precedence) {
		return p.factor()
	}
	first := p.arithmetic(level + 1)
	if !slices.Contains(precedence[level], p.token.text) {
		return first
	}
	ops, terms := []token(nil), []expr{first}
	for slices.Contains(precedence[level], p.token.text) {
		ops = append(ops, p.token)
		p.advance()
		terms = append(terms, p.arithmetic(level+1))
	}
	return p.chain(ops, terms)
}

func (p *parser) chain(ops []token, terms []expr) expr {
	compute := func() value {
		v := terms[0].eval()
		for i, op := range ops {
			v = p.binary(op, v, terms[i+1].eval())
		}
		return v
	}
	return expr{compute: compute}
}

// factor reads a sign or a power. A sign is taken as subtraction from zero, or addition to it.
func (p *parser) factor() expr {
	left := expr{constant: int64(0)}
	if !p.at("-") && !p.at("+") {
		if left = p.operand(); !p.at("**") {
			return left
		}
	}
	op := p.token
	p.advance()
	p.nest()
	right := p.factor()
	p.depth--
	return p.chain([]token{op}, []expr{left, right})
}
