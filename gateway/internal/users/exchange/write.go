package exchange

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// WriteCSV writes a header and a row for each user. If a name is not ASCII the
// file starts with a byte-order mark, without which Excel would garble it.
func WriteCSV(w io.Writer, entries []Entry) error {
	var row []string
	for _, c := range columns {
		row = append(row, c.name)
	}
	if slices.ContainsFunc(entries, func(e Entry) bool { return len([]rune(e.User.Name)) != len(e.User.Name) }) {
		row[0] = "\ufeff" + row[0]
	}
	out := csv.NewWriter(w)
	_ = out.Write(append(row, usedHeading)) // Error reports it
	for _, e := range entries {
		for i, c := range columns {
			switch v := c.write(&e.User).(type) {
			case nil:
				row[i] = ""
			case string:
				row[i] = textCell(v)
			default:
				row[i] = fmt.Sprint(v)
			}
		}
		_ = out.Write(append(row, strconv.FormatInt(e.Used, 10)))
	}
	out.Flush()
	return out.Error()
}

// WriteJSON writes an array with a line for each user, under the HTTP API's names.
func WriteJSON(w io.Writer, entries []Entry) error {
	out := bufio.NewWriter(w)
	fmt.Fprint(out, "[")
	for i, e := range entries {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		fmt.Fprint(out, "\n  {")
		for _, c := range columns {
			value, err := json.Marshal(c.write(&e.User))
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%q: %s, ", c.name, escapeControls(string(value)))
		}
		fmt.Fprintf(out, "%q: %d}", usedHeading, e.Used)
	}
	fmt.Fprint(out, "\n]\n")
	return out.Flush()
}

// escapeControls spells out the characters that JSON allows in a string and a terminal acts on.
func escapeControls(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
