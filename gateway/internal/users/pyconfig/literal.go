package pyconfig

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const maxNumberLen = 400

var (
	stringPrefix = regexp.MustCompile(`(?i)\A(?:[rubf]|[bf]r|r[bf])\z`)
	wholeNumber  = regexp.MustCompile(`(?i)\A(?:[1-9](?:_?\d)*|0(?:_?0)*|0x(?:_?[\da-f])+|0o(?:_?[0-7])+|0b(?:_?[01])+)\z`)
	realNumber   = regexp.MustCompile(strings.ReplaceAll(`(?i)\A(?:(?:N\.(?:N)?|\.N)(?:e[-+]?N)?|Ne[-+]?N)\z`, "N", `\d(?:_?\d)*`))
)

func (l *lexer) number() value {
	isHex := len(l.rest) > 1 && l.rest[1]|0x20 == 'x'
	n := 1
	for ; n < len(l.rest); n++ {
		c := l.rest[n]
		exponentSign := (c == '+' || c == '-') && l.rest[n-1]|0x20 == 'e' && !isHex
		if c != '.' && !exponentSign && (c >= utf8.RuneSelf || !isWordRune(rune(c))) {
			break
		}
	}
	text := l.take(n)
	if i, err := strconv.ParseInt(text, 10, 64); err == nil && text[0] != '0' {
		return i
	}
	if n <= maxNumberLen && wholeNumber.MatchString(text) {
		if i, ok := new(big.Int).SetString(text, 0); ok {
			return narrow(i)
		}
	}
	f, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || !realNumber.MatchString(text) {
		fail(l.line, "not a number as Python writes one; put a secret or a date in quotes")
	}
	return f
}

// text reads a string from its opening quote.
func (l *lexer) text(prefix string) value {
	const triple = 3
	quote := l.rest[:1]
	if len(l.rest) >= triple && l.rest[1] == quote[0] && l.rest[2] == quote[0] {
		quote = l.rest[:triple]
	}
	l.take(len(quote))
	line := l.line
	body := l.body(quote)
	if strings.Contains(prefix, "f") && strings.ContainsAny(body, "{}") {
		failProgram(line, "an f-string")
	}
	if strings.Contains(prefix, "b") {
		return opaque("bytes")
	}
	if strings.Contains(prefix, "r") || !strings.Contains(body, `\`) {
		return body
	}
	return unescape(body, line)
}

func (l *lexer) body(quote string) string {
	first := l.line
	for i := 0; i < len(l.rest); i++ {
		switch c := l.rest[i]; {
		case c == '\\':
			i++
		case c == '\n' && len(quote) == 1:
			fail(first, "a string has no closing quote; add it")
		case c == quote[0] && strings.HasPrefix(l.rest[i:], quote):
			body := l.take(i + len(quote))[:i]
			l.line += strings.Count(body, "\n")
			return body
		}
	}
	fail(first, "the file ends inside a string; %s", halfWritten)
	return ""
}

func unescape(s string, line int) string {
	const letters, meanings = `abfnrtv\'"`, "\a\b\f\n\r\t\v\\'\""
	var out []byte
	for {
		before, after, found := strings.Cut(s, `\`)
		if out = append(out, before...); !found {
			return string(out)
		}
		c := after[0] // body never ends in a lone backslash
		switch s = after[1:]; {
		case c == '\n':
		case strings.IndexByte(letters, c) >= 0:
			out = append(out, meanings[strings.IndexByte(letters, c)])
		case '0' <= c && c <= '7':
			head := after[:min(3, len(after))]
			n := len(head) - len(strings.TrimLeft(head, "01234567"))
			out, s = utf8.AppendRune(out, codePoint(after, n, 8, line)), after[n:]
		case c == 'x' || c == 'u' || c == 'U':
			out, s = appendHexEscape(out, s, 2<<strings.IndexByte("xuU", c), line)
		case c == 'N':
			failProgram(line, `a \N escape`)
		default:
			out = append(out, '\\', c)
		}
	}
}

// appendHexEscape joins the surrogate pairs that json.dumps writes for emoji.
func appendHexEscape(out []byte, s string, digits, line int) (_ []byte, rest string) {
	r := codePoint(s, digits, 16, line)
	rest = s[digits:]
	if !utf16.IsSurrogate(r) {
		return utf8.AppendRune(out, r), rest
	}
	if low, ok := strings.CutPrefix(rest, `\u`); ok {
		if joined := utf16.DecodeRune(r, codePoint(low, 4, 16, line)); joined != utf8.RuneError {
			return utf8.AppendRune(out, joined), low[4:]
		}
	}
	// Half a pair stays invalid UTF-8, so that it is refused as a name.
	return append(out, 0xed, 0x80|byte(r>>6)&0x3f, 0x80|byte(r)&0x3f), rest
}

func codePoint(s string, digits, base, line int) rune {
	n, err := strconv.ParseUint(s[:min(digits, len(s))], base, 32)
	if err != nil || len(s) < digits || n > utf8.MaxRune {
		fail(line, `a string has a broken escape; write \\ for a backslash`)
	}
	return rune(n)
}
