package pyconfig

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const halfWritten = "the file may be half written"

// codingLine is PEP 263's declaration, on the first or second line.
var codingLine = regexp.MustCompile(`\A(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)`)

// decode turns the file into UTF-8 with \n for line ends.
func decode(source []byte) string {
	declared := encoding.Nop
	if m := codingLine.FindSubmatch(source[:min(len(source), 1024)]); m != nil {
		name := strings.NewReplacer("_", "-", "latin-", "latin", "latin_", "latin").Replace(strings.ToLower(string(m[1])))
		if e, err := htmlindex.Get(name); err == nil && e != textunicode.UTF8 {
			declared = e
		}
	}
	decoded, _, err := transform.Bytes(textunicode.BOMOverride(declared.NewDecoder()), source)
	if err != nil {
		fail(1, "cannot be decoded (%v); save it as UTF-8", err)
	}
	text := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	if before, _, found := strings.Cut(text, "\x00"); found {
		fail(1+strings.Count(before, "\n"), "a zero byte; %s, or is not UTF-8 text", halfWritten)
	}
	return text
}

type tokenKind uint8

const (
	endOfFile tokenKind = iota
	endOfLine
	word // a name or a keyword
	operator
	literal
)

type token struct {
	kind  tokenKind
	text  string // of a word or an operator
	value value  // of a literal
	line  int
}

type lexer struct {
	rest    string
	line    int
	midLine bool    // the logical line has had a token
	open    []token // brackets
	count   int
}

var longOperators = []string{"**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "==", "!=",
	"+=", "-=", "*=", "/=", "%=", "|=", "&=", "^=", ":="}

func (l *lexer) next() token {
	if l.count++; l.count > maxTokens {
		fail(l.line, "more than %d names, values and signs; split the users over several files", maxTokens)
	}
	indented := l.skipSpace()
	t := token{line: l.line}
	switch {
	case l.rest == "" && len(l.open) > 0:
		last := l.open[len(l.open)-1]
		fail(last.line, "this %s is still open at the end, line %d; %s", last.text, l.line, halfWritten)
	case l.midLine && (l.rest == "" || l.rest[0] == '\n'):
		t.kind, l.midLine = endOfLine, false
	case l.rest == "":
	case indented && !l.midLine:
		fail(l.line, "the line is indented; remove the spaces before it")
	default:
		l.midLine = true
		l.scan(&t)
	}
	return t
}

// skipSpace stops at a token or at the end of a logical line, and reports whether spaces came just before.
func (l *lexer) skipSpace() (spaced bool) {
	for l.rest != "" {
		n := 1
		switch c := l.rest[0]; {
		case c == ' ' || c == '\t' || c == '\f':
			spaced = c != '\f'
		case c == '#':
			if n = strings.IndexByte(l.rest, '\n'); n < 0 {
				n = len(l.rest)
			}
		case c == '\n' && (!l.midLine || len(l.open) > 0):
			l.line, spaced = l.line+1, false
		case strings.HasPrefix(l.rest, "\\\n") && len(l.rest) > 2:
			l.line, n = l.line+1, 2
		default:
			return spaced
		}
		l.rest = l.rest[n:]
	}
	return spaced
}

func (l *lexer) scan(t *token) {
	c, _ := utf8.DecodeRuneInString(l.rest)
	switch {
	case c == '"' || c == '\'':
		t.kind, t.value = literal, l.text("")
	case isDigit(l.rest[0]) || c == '.' && len(l.rest) > 1 && isDigit(l.rest[1]):
		t.kind, t.value = literal, l.number()
	case c == '_' || unicode.IsLetter(c):
		name := l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isWordRune)))
		if l.rest != "" && (l.rest[0] == '"' || l.rest[0] == '\'') && stringPrefix.MatchString(name) {
			t.kind, t.value = literal, l.text(strings.ToLower(name))
		} else {
			t.kind, t.text = word, name
		}
	case strings.ContainsRune("()[]{},", c):
		t.kind, t.text = operator, l.take(1)
		l.bracket(*t)
	case strings.ContainsRune(":=.;+-*/%<>|&^~@", c) || strings.HasPrefix(l.rest, "!="):
		t.kind, t.text = operator, l.operator()
	case strings.ContainsRune("“”„‘’«»", c):
		fail(l.line, "%q is a typographic quote; write a plain one", c)
	default:
		fail(l.line, "the character %+q cannot stand outside quotes; remove it", c)
	}
}

func (l *lexer) operator() string {
	if len(l.rest) > 1 && l.rest[1] != ' ' {
		for _, op := range longOperators {
			if strings.HasPrefix(l.rest, op) {
				return l.take(len(op))
			}
		}
	}
	return l.take(1)
}

func (l *lexer) bracket(t token) {
	const opening, closing = "([{", ")]}"
	if strings.Contains(opening, t.text) {
		l.open = append(l.open, t)
	} else if i := strings.Index(closing, t.text); i >= 0 {
		if len(l.open) == 0 || l.open[len(l.open)-1].text[0] != opening[i] {
			fail(t.line, "this %s closes nothing; remove it, or add its %c", t.text, opening[i])
		}
		l.open = l.open[:len(l.open)-1]
	}
}

func (l *lexer) take(n int) (taken string) {
	taken, l.rest = l.rest[:n], l.rest[n:]
	return taken
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
