package config

import (
	"fmt"
	"regexp"
	"strconv"
)

// Error is one mistake in a file. Load joins all that it finds, one a line.
type Error struct {
	File    string
	Line    int
	Key     string // dotted; empty for a mistake in the TOML itself
	Message string // the cause, then the fix
}

func (e *Error) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
	}
	return fmt.Sprintf("%s:%d: %s: %s", e.File, e.Line, e.Key, e.Message)
}

// secretLike matches what may be a key or a URL's password, typed in the wrong place.
var secretLike = regexp.MustCompile(`[0-9a-fA-F]{16,}|[^/\s"]*@`)

func scrub(text string) string { return secretLike.ReplaceAllLiteralString(text, redacted) }

// quote makes text from the file fit for a message: short, printable and free of secrets.
func quote(text string) string {
	const longest = 80
	runes := []rune(scrub(text))
	if len(runes) > longest {
		runes = append(runes[:longest], '…')
	}
	return strconv.Quote(string(runes))
}
