package exchange

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	// A spreadsheet runs a cell that starts with one of these signs; the reader trims spaces and skips comments.
	needsMark = regexp.MustCompile(`\A[-=+@＝＋－＠'#\s\x{85}\p{Z}]|[\s\x{85}\p{Z}]\z`)
	// Digits that a spreadsheet would not give back as they were.
	fragileDigits = regexp.MustCompile(`\A(?:0\d+|\d{12,}|\d+[eE]\d+)\z`)
	// Characters that steer a terminal, a formula behind another locale's separator, and our own escape.
	needsEscape = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}\x{feff}]|[;\t][ "]*[-=+@]|_x[[:xdigit:]]{4}`)
	escaped     = regexp.MustCompile(`_x[[:xdigit:]]{4}_`)
)

// Cell returns text as a CSV cell that stays text. A leading ' disarms a formula,
// and a control character is written as Office writes it, like _x001B_.
func Cell(text string) string {
	if needsMark.MatchString(text) {
		text = "'" + text
	}
	return needsEscape.ReplaceAllStringFunc(text, func(s string) string {
		first := []rune(s)[0]
		return fmt.Sprintf("_x%04X_", first) + s[len(string(first)):]
	})
}

// textCell is Cell for a value that is never a number.
func textCell(text string) string {
	if fragileDigits.MatchString(text) {
		return "'" + text
	}
	return Cell(text)
}

// cellText undoes textCell, and trims the spaces that it did not protect.
func cellText(cell string) string {
	unescape := func(s string) string {
		return escaped.ReplaceAllStringFunc(s, func(s string) string {
			r, _ := strconv.ParseUint(s[2:6], 16, 16)
			return string(rune(r))
		})
	}
	if rest, marked := strings.CutPrefix(strings.TrimLeft(cell, " "), "'"); marked {
		if rest = unescape(rest); needsMark.MatchString(rest) || fragileDigits.MatchString(rest) {
			return rest
		}
	}
	return unescape(strings.TrimSpace(cell))
}
