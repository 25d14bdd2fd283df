package exchange

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/record"
)

const (
	maxRate = math.MaxInt64 / 8 // bytes a second

	// A bare number outside this range was written with another unit in mind than its heading's.
	leastPlausible = 1001 // bytes, or bits a second
	mostPlausible  = 1e15
)

var (
	amountForm = regexp.MustCompile(`\A\+?([\d.,'’\s\p{Zs}]{0,40}\d)([eE][-+]?\d{1,2})?[\s\p{Zs}]*([\pL/]*)\z`)
	grouped    = regexp.MustCompile(`\A[1-9]\d{0,2}(?:(?:(?:,\d\d)*,\d{3})|(?:,\d{3})+|(?:\.\d{3})+|(?:['’\s\p{Zs}]\d{3})+)\z`)
	oneMark    = regexp.MustCompile(`\A[1-9]\d{0,2}[.,]\d{3}\z`)

	noneSigns = []string{"", "-", "–", "—", "∞", "null", "no limit"}
)

func isNone(text string) bool {
	return api.IsNone(text) || slices.Contains(noneSigns, strings.ToLower(text))
}

func isDigits(text string) bool { return strings.Trim(text, "0123456789") == "" }

// parse reads a number and its unit by the grammar of flags and the config. A bare number has the unit bare.
func (c *column) parse(text, bare string) (int64, error) {
	switch {
	case c.field.Has(Quota | Used):
		return api.ParseSizeIn(text, bare)
	case c.field.Has(RateUp | RateDown):
		return api.ParseRateIn(text, bare)
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errors.New("write a whole number, or leave it empty for no limit")
	}
	return n, nil
}

func (c *column) takesUnit(unit string) bool {
	_, err := c.parse("1"+unit, "")
	return c.bareUnit != "" && err == nil && strings.IndexAny(unit, "0123456789") != 0
}

// amount reads a cell's number and unit.
func amount(c cell) (int64, error) {
	if n, err := strconv.ParseUint(c.text, 10, 63); err == nil && c.named && c.unit == c.bareUnit && !c.mapped {
		return int64(n), nil // as an export has it
	}
	number, unit, err := plainAmount(c)
	if err != nil {
		return 0, err
	}
	if unit == "" && c.unit == "" && c.bareUnit != "" && number != "0" {
		return 0, fmt.Errorf("%s has no unit, nor has its heading; add one, or name it after the field, as in --column HEADING=%s",
			quote(c.text), unitExample(c.field))
	}
	n, err := c.parse(number+unit, c.unit)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is not understood: %w", quote(c.text), err)
	case unit != "" || n == 0 || c.bareUnit == "":
	case n < leastPlausible && (!c.named || c.mapped && c.field != Used):
		return 0, fmt.Errorf("%s has no unit, and is too small for %s; add one, or put it in the heading, as in %s",
			quote(c.text), bareUnitNames[c.bareUnit], unitExample(c.field))
	case n > mostPlausible && c.unit != c.bareUnit:
		return 0, fmt.Errorf("%s is too large for the heading's unit, %s; if it is in %s, say so in the heading or with --column",
			quote(c.text), c.unit, bareUnitNames[c.bareUnit])
	}
	return n, nil
}

var bareUnitNames = map[string]string{"B": "bytes", "bps": "bits a second"}

func unitExample(field Fields) string {
	return map[Fields]string{Quota: "quota_gb", Used: "used_gb", RateUp: "rate_up_mbit", RateDown: "rate_down_mbit"}[field]
}

// plainAmount takes a locale's marks and a spreadsheet's exponent out of a number.
func plainAmount(c cell) (number, unit string, err error) {
	m := amountForm.FindStringSubmatch(strings.TrimPrefix(c.text, "'"))
	if m == nil {
		return c.text, "", nil // the grammar says what is wrong with it
	}
	digits, exponent, unit := m[1], m[2], m[3]
	// 1,234 of a thing that has no fractions can only be a thousand and more.
	eitherWay := oneMark.MatchString(digits) && exponent == "" && !c.verbatim
	if one, _ := c.parse("1"+unit, c.unit); eitherWay && (one > 1 || strings.HasSuffix(digits, ".000")) {
		return "", "", fmt.Errorf("the mark in %s could part thousands or a fraction; write it without the mark, or with fewer decimals", quote(c.text))
	}
	// A spreadsheet saves 107374182400 as 1.07374E+11, or as 1.07E+11. Two digits, as in 1.5E+11, are taken as exact.
	if exponent != "" && !c.verbatim && len(strings.Trim(letters(digits), "0")) > 2 {
		return "", "", fmt.Errorf("a spreadsheet has rounded %s; format the column as a number, and save it again from the original", quote(c.text))
	}
	n, ok := new(big.Rat).SetString(plainDecimal(digits, eitherWay) + exponent)
	if !ok {
		return c.text, "", nil
	}
	decimals, _ := n.FloatPrec()
	return n.FloatString(decimals), unit, nil
}

// plainDecimal drops the marks between thousands, and makes the decimal mark a point. It returns "" for a jumble.
func plainDecimal(digits string, thousands bool) string {
	whole, fraction := digits, ""
	isGrouped := thousands || grouped.MatchString(digits) && !oneMark.MatchString(digits)
	if i := strings.LastIndexAny(digits, ".,"); i >= 0 && !isGrouped {
		whole, fraction = digits[:i], digits[i+1:]
		if strings.IndexByte(whole, digits[i]) >= 0 {
			return ""
		}
	}
	if !isDigits(fraction) || !isDigits(whole) && !grouped.MatchString(whole) {
		return ""
	}
	return "0" + letters(whole) + "." + fraction + "0"
}

func readLimit(im *importer, c cell) (record.Limit, error) {
	if isNone(c.text) {
		return record.Limit{}, nil
	}
	n, err := amount(c)
	switch {
	case err != nil || n > 0:
	case c.mapped || c.fromAPI && c.field != Quota:
		err = errors.New("0 is no limit to some programs, and allows nothing here; leave it empty for no limit, or disable the user")
	default:
		im.warnings.add(c.line, "%s is 0, which blocks the user; leave it empty for no limit", c.name)
	}
	return record.LimitOf(n), err
}

func readUsed(_ *importer, c cell) (int64, error) {
	if isNone(c.text) {
		return 0, nil
	}
	return amount(c)
}

func readLastReset(_ *importer, c cell) (int64, error) {
	if isNone(c.text) {
		return 0, nil
	}
	second, err := amount(c)
	if err != nil {
		return 0, fmt.Errorf("%s is not Unix time in whole seconds; correct it, or leave it empty", quote(c.text))
	}
	return second, nil
}

// readRate rounds up to whole bytes, since 0 is no limit.
func readRate(_ *importer, c cell) (bytes int64, err error) {
	if isNone(c.text) {
		return 0, nil
	}
	bits, err := amount(c)
	return bits/8 + min(bits%8, 1), err
}
