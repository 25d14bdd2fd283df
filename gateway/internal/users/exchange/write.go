package exchange

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// WriteCSV writes a header and a row for each user. If any text is not ASCII the
// file starts with a byte-order mark, without which Excel would garble it.
func WriteCSV(w io.Writer, entries []Entry) error {
	var row []string
	for _, c := range columns {
		row = append(row, c.name)
	}
	if slices.ContainsFunc(entries, func(e Entry) bool { return !isASCII(e.User.Name) || !isASCII(e.User.Note) }) {
		row[0] = "\ufeff" + row[0]
	}
	out := csv.NewWriter(w)
	_ = out.Write(row) // Error reports it
	for e := range entries {
		for i, c := range columns {
			row[i] = csvValue(c.field, c.write(&entries[e]))
		}
		_ = out.Write(row)
	}
	out.Flush()
	return out.Error()
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }

func csvValue(field Fields, value any) string {
	text, isText := value.(string)
	switch {
	case value == nil:
		return ""
	case field.Has(freeText | Domain): // a domain may start with -
		return Cell(text)
	case field.Has(Secret | AdTag):
		return hexCell(text)
	case isText:
		return text
	}
	return string(appendJSON(nil, value))
}

// WriteJSON writes an array with a line for each user, under the HTTP API's names.
func WriteJSON(w io.Writer, entries []Entry) error {
	out := bufio.NewWriter(w)
	var line []byte
	before := "[\n  {"
	for e := range entries {
		line = line[:0]
		for _, c := range columns {
			line = appendString(append(line, before...), c.name)
			line = appendJSON(append(line, ": "...), c.write(&entries[e]))
			before = ", "
		}
		_, _ = out.Write(append(line, '}')) // Flush reports it
		before = ",\n  {"
	}
	if len(entries) == 0 {
		fmt.Fprint(out, "[")
	}
	fmt.Fprint(out, "\n]\n")
	return out.Flush()
}

func appendJSON(b []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendString(b, v)
	case bool:
		return strconv.AppendBool(b, v)
	case int64:
		return strconv.AppendInt(b, v, 10)
	}
	return append(b, "null"...)
}

// appendString also spells out the characters that JSON allows in a string and a terminal acts on.
func appendString(b []byte, text string) []byte {
	b = append(b, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			b = fmt.Appendf(b, `\u%04x`, r)
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	return append(b, '"')
}
