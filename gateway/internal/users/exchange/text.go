package exchange

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const month = `(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)`

var (
	// A spreadsheet runs a cell that starts with one of these signs; the reader trims spaces and skips comments.
	needsMark = regexp.MustCompile(`\A[-=+@＝＋－＠'#\s\x{85}\p{Z}]|[\s\x{85}\p{Z}]\z`)
	// What a spreadsheet would take for a number, a date, a time or a truth value, and not give back as it was.
	fragile = regexp.MustCompile(`(?i)\A(?:[\d\s.,:/%$€₽()+-]*\d[\d\s.,:/%$€₽()+-]*(?:e[-+]?\d+|[ap]m)?|true|false|истина|ложь|` +
		`\d\d?[ ./-]?` + month + `(?:[ ,./-]*\d{1,4})?|` + month + `(?:[ ,./-]*\d{1,4}){1,2})\z`)
	// Characters that steer a terminal, a formula behind another locale's separator, and our own escape.
	needsEscape = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}\x{feff}]|[;\t\n][ "]*[-=+@]|_x[[:xdigit:]]{4}`)
	escaped     = regexp.MustCompile(`_x[[:xdigit:]]{4}_`)
)

// isFragile is false for a short number such as a Telegram ID, which a spreadsheet keeps as it is.
func isFragile(text string) bool {
	const safeDigits = 11
	if isDigits(text) {
		return len(text) > safeDigits || len(text) > 1 && text[0] == '0'
	}
	return fragile.MatchString(text)
}

// Cell returns text as a CSV cell that stays text. A leading ' disarms a formula, a number
// or a date, and a control character is written as Office writes it, like _x001B_.
func Cell(text string) string {
	if needsMark.MatchString(text) || isFragile(text) {
		text = "'" + text
	}
	return needsEscape.ReplaceAllStringFunc(text, func(s string) string {
		first := []rune(s)[0]
		return fmt.Sprintf("_x%04X_", first) + s[len(string(first)):]
	})
}

// hexCell marks hex digits that happen to read as a number, such as 12e34.
func hexCell(text string) string {
	if isDigits(strings.Replace(text, "e", "", 1)) {
		return "'" + text
	}
	return text
}

// cellText undoes Cell, and trims the spaces that it did not protect.
func cellText(cell string) string {
	unescape := func(s string) string {
		if !strings.Contains(s, "_x") {
			return s
		}
		return escaped.ReplaceAllStringFunc(s, func(s string) string {
			r, _ := strconv.ParseUint(s[2:6], 16, 16)
			return string(rune(r))
		})
	}
	if rest, marked := strings.CutPrefix(strings.TrimLeft(cell, " "), "'"); marked {
		if rest = unescape(rest); needsMark.MatchString(rest) || isFragile(rest) {
			return rest
		}
	}
	return unescape(strings.TrimSpace(cell))
}
