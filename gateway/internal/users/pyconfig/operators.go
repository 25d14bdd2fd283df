package pyconfig

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"
)

// entrySize is what a copied entry of a dict counts towards maxBuilt.
const entrySize = 16

// spend keeps a short file from making a large value, as "x" * 10**12 would.
func (s *scope) spend(size float64, line int) {
	if s.built += size; s.built > maxBuilt {
		fail(line, "the file computes more than %d MiB of values; write them out", maxBuilt>>20)
	}
}

func (s *scope) binary(op token, a, b value) value {
	x, xWhole := asInt(a)
	y, yWhole := asInt(b)
	f, aNumber := asFloat(a)
	g, bNumber := asFloat(b)
	aText, aIsText := a.(string)
	bText, bIsText := b.(string)
	aDict, aIsDict := a.(*dict)
	switch {
	case bNumber && g == 0 && aNumber && (op.text[0] == '/' || op.text == "%"):
		fail(op.line, "division by zero; correct the number")
	case xWhole && yWhole && op.text != "/" && (op.text != "**" || 0 <= y && y < 64):
		return wholeArithmetic(op, big.NewInt(x), big.NewInt(y))
	case aNumber && bNumber:
		return realArithmetic(op, f, g)
	case op.text == "+" && aIsText && bIsText:
		s.spend(float64(len(aText)+len(bText)), op.line)
		return aText + bText
	case op.text == "*" && (aIsText && yWhole || xWhole && bIsText):
		text, times := aText+bText, max(x+y, 0)
		s.spend(float64(len(text))*float64(times), op.line)
		return strings.Repeat(text, int(times))
	case op.text == "|" && aIsDict:
		return s.update(s.update(newDict(), aDict, op.line), b, op.line)
	}
	failProgram(op.line, "%s between %s and %s", op.text, kindOf(a), kindOf(b))
	return nil
}

func wholeArithmetic(op token, x, y *big.Int) value {
	z := new(big.Int)
	switch op.text {
	case "+":
		z.Add(x, y)
	case "-":
		z.Sub(x, y)
	case "*":
		z.Mul(x, y)
	case "**":
		z.Exp(x, y, nil)
	case "//", "%": // rounded down, where Go rounds towards zero
		_, rest := z.QuoRem(x, y, new(big.Int))
		if rest.Sign()*y.Sign() < 0 {
			z.Sub(z, big.NewInt(1))
			rest.Add(rest, y)
		}
		if op.text == "%" {
			z = rest
		}
	case "<<":
		if y.Sign() < 0 || y.Int64() > 128 {
			failProgram(op.line, "a shift by %v", y)
		}
		z.Lsh(x, uint(y.Int64()))
	default:
		failProgram(op.line, "%s between numbers", op.text)
	}
	return narrow(z)
}

func realArithmetic(op token, f, g float64) value {
	switch op.text {
	case "+":
		return f + g
	case "-":
		return f - g
	case "*":
		return f * g
	case "/":
		return f / g
	case "**":
		if power := math.Pow(f, g); !math.IsNaN(power) && !math.IsInf(power, 0) {
			return power
		}
	}
	failProgram(op.line, "this use of %s", op.text)
	return nil
}

func (s *scope) compare(op token, a, b value) bool {
	switch op.text {
	case "==", "!=":
		return s.equal(a, b, op.line) == (op.text == "==")
	case "in", "not in":
		return s.contains(b, a, op.line) == (op.text == "in")
	case "is", "is not":
		if b == nil {
			return (a == nil) == (op.text == "is")
		}
	default:
		x, aWhole := asInt(a)
		y, bWhole := asInt(b)
		if aWhole && bWhole {
			return strings.IndexByte(op.text, "<=>"[1+cmp.Compare(x, y)]) >= 0
		}
	}
	failProgram(op.line, "%q between %s and %s", op.text, kindOf(a), kindOf(b))
	return false
}

func (s *scope) equal(a, b value, line int) bool {
	text, _ := a.(string)
	s.spend(float64(1+len(text)), line)
	for _, v := range []value{a, b} {
		switch v.(type) {
		case *dict, tuple, opaque:
			failProgram(line, "comparing %s", kindOf(v))
		}
	}
	return hashable(a, line) == hashable(b, line)
}

func (s *scope) contains(container, item value, line int) bool {
	switch c := container.(type) {
	case tuple:
		return slices.ContainsFunc(c, func(v value) bool { return s.equal(item, v, line) })
	case *dict:
		_, ok := c.get(hashable(item, line))
		return ok
	}
	failProgram(line, "a search in %s", kindOf(container))
	return false
}

// update copies the entries of from, with their lines, into d.
func (s *scope) update(d *dict, from value, line int) *dict {
	source, ok := from.(*dict)
	if !ok {
		failProgram(line, "making a dict of %s", kindOf(from))
	}
	s.spend(float64(len(source.entries)*entrySize), line)
	for e := range source.all {
		d.set(e.key, e.value, e.line)
	}
	return d
}
