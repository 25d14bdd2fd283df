package exchange

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"mmgate/gateway/api"
)

// heading is a column as one file names it.
type heading struct {
	*column        // nil if the column is not read
	title   string // as the file has it
	unit    string // of a bare number: the heading's own, as in "Quota (GB)", or else the field's
	named   bool   // the title or the operator names that unit
	negated bool   // "disabled" for "enabled"
	mapped  bool   // the operator chose the field
	skipped bool   // the operator left it out by name
}

// letters returns the letters and digits of text in lower case, by which headings are compared.
func letters(text string) string {
	return strings.Map(func(r rune) rune {
		if isWordRune(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}

func isWordRune(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// findHeading reads the name of a field, or an alias, with or without a unit after it.
func findHeading(title string) (heading, bool) {
	const longest = 100
	if len(title) > longest {
		return heading{title: title}, false
	}
	key := letters(title)
	for _, c := range columns {
		for i, alias := range c.spellings {
			if !strings.HasPrefix(key, alias) {
				continue
			}
			h := heading{column: c, title: title, unit: c.bareUnit, named: i == 0, negated: key == "disabled"}
			if key == alias {
				return h, true
			}
			if unit := tail(title, len(key)-len(alias)); c.takesUnit(unit) {
				h.unit, h.named = unit, true
				return h, true
			}
		}
	}
	return heading{title: title}, false
}

// tail returns the last n letters of a title as a unit. It keeps their case, which tells "MB/s" from "Mb/s".
func tail(title string, n int) string {
	start := len(title)
	for start > 0 && len(letters(title[start:])) < n {
		start--
	}
	return strings.Join(strings.FieldsFunc(title[start:], func(r rune) bool { return !isWordRune(r) }), "/")
}

// titleUnit finds the unit at the end of a title of the operator's own, as in "total_gb" or "speed (Mbit/s)".
var titleUnit = regexp.MustCompile(`(?:[^\pL]|\A)((?i:[kmgt]i?b|bytes|(?:[kmg]i?)?(?:bps|bits?|bits?/s|b/s)))[^\pL]*\z|\p{Ll}([KMGT]i?B)\z`)

// headings says what each column of a file is, by its title and the operator's choices.
type headings struct {
	chosen map[string]heading // by key
	met    map[string]bool    // the keys of chosen that the file has
}

// titleKey is letters, but for a title such as "#" that has none.
func titleKey(title string) string {
	if key := letters(title); key != "" {
		return key
	}
	return strings.TrimSpace(title)
}

func newHeadings(o Options) (*headings, error) {
	hs := &headings{chosen: map[string]heading{}, met: map[string]bool{}}
	var choices []heading
	for _, choice := range o.Columns {
		h, err := parseChoice(choice)
		if err != nil {
			return nil, err
		}
		choices = append(choices, h)
	}
	for _, title := range o.Skip {
		choices = append(choices, heading{title: title, skipped: true})
	}
	for _, h := range choices {
		key := titleKey(h.title)
		if _, twice := hs.chosen[key]; twice {
			return nil, fmt.Errorf("the column %s is mapped or skipped twice; keep one", quote(h.title))
		}
		hs.chosen[key] = h
	}
	return hs, nil
}

// parseChoice reads HEADING=FIELD. The unit of a bare number is the field's if it adds one, as in
// quota_gb, else the heading's, else the one in the field's full name.
func parseChoice(choice string) (heading, error) {
	cut := strings.LastIndex(choice, "=")
	h, known := findHeading(choice[cut+1:])
	if cut < 0 || !known {
		return h, fmt.Errorf("--column %s: write HEADING=FIELD, where FIELD is one of %s", quote(choice), fieldNames())
	}
	addsUnit := !slices.Contains(h.spellings, letters(h.title))
	h.title, h.mapped = choice[:cut], true
	if m := titleUnit.FindStringSubmatch(h.title); m != nil && !addsUnit && h.bareUnit != "" {
		h.unit, h.named = m[1]+m[2], true
	}
	if !h.named {
		h.unit = ""
	}
	return h, nil
}

func fieldNames() string {
	var names []string
	for _, c := range columns {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

// lookup returns a heading with no column for a title that is not read.
func (hs *headings) lookup(title string) heading {
	if h, ok := hs.chosen[titleKey(title)]; ok {
		h.title = title
		return h
	}
	h, _ := findHeading(title)
	return h
}

// use is lookup for a title that the file is known to have.
func (hs *headings) use(title string) heading {
	h := hs.lookup(title)
	if h.mapped || h.skipped {
		hs.met[titleKey(title)] = true
	}
	return h
}

// unused returns the titles that the operator named and the file lacks.
func (hs *headings) unused() (titles []string) {
	for key, h := range hs.chosen {
		if !hs.met[key] {
			titles = append(titles, quote(h.title))
		}
	}
	slices.Sort(titles)
	return titles
}

// answerMark is a field that only the API's answers have, ours and telemt's.
const answerMark = "in_runtime"

// The API's answers show a user's state beside the settings, and have an envelope around the users.
var (
	answerKeys   = jsonKeys[api.User]()
	envelopeKeys = jsonKeys[api.Envelope[any]]()
)

func jsonKeys[T any]() map[string]bool {
	keys := map[string]bool{}
	for field := range reflect.TypeFor[T]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys[key] = true
	}
	return keys
}
