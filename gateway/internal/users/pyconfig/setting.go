package pyconfig

import (
	"math"
	"strconv"
	"strings"
)

// maxLiteral bounds a Setting's Literal. A few lines can build a list that is vast when written out.
const maxLiteral = 4096

// Setting is a variable that the worker takes from the file: one whose name is in upper case.
type Setting struct {
	Name string
	// Literal is the value as Python source on one line, and may hold a password. It is "" for
	// anything but None, a boolean, a number, a string, or a short list of those.
	Literal string
	// ForeignLimit says that it looks like a fork's table of limits for each user.
	ForeignLimit bool
}

// Settings returns the file's settings in order, less USERS and the limits that File.Users holds.
func (f *File) Settings() (all []Setting) {
	for e := range f.vars.all {
		name, _ := e.key.(string)
		switch {
		case name == "USERS", name == connsKey, name == quotaKey, name == expiryKey:
		case name == strings.ToUpper(name) && name != strings.ToLower(name):
			all = append(all, Setting{Name: name, Literal: literalOf(e.value), ForeignLimit: isForeignLimit(name, e.value)})
		}
	}
	return all
}

func literalOf(v value) string {
	items, isList := v.(tuple)
	if !isList {
		return scalarOf(v)
	}
	text := "("
	for _, item := range items {
		scalar := scalarOf(item)
		if text += scalar + ", "; scalar == "" || len(text) > maxLiteral {
			return ""
		}
	}
	return strings.TrimSuffix(text, " ") + ")"
}

func scalarOf(v value) string {
	switch v := v.(type) {
	case nil:
		return "None"
	case bool:
		if v {
			return "True"
		}
		return "False"
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		if !math.IsInf(v, 0) && !math.IsNaN(v) {
			return strconv.FormatFloat(v, 'g', -1, 64)
		}
	case string:
		if len(v) <= maxLiteral {
			return strconv.QuoteToASCII(v) // Python reads each of Go's escapes alike
		}
	}
	return ""
}
