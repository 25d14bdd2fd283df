package exchange

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"

	"mmgate/gateway/internal/users/record"
)

const maxRate = math.MaxInt64 / 8 // bytes a second

var (
	amountForm  = regexp.MustCompile(`\A\+?([\d.,'’\s\p{Zs}]{0,40}\d)([eE][-+]?\d{1,2})?[\s\p{Zs}]*([\pL/]*)\z`)
	grouped     = regexp.MustCompile(`\A[1-9]\d{0,2}(?:(?:(?:,\d\d)*,\d{3})|(?:,\d{3})+|(?:\.\d{3})+|(?:['’\s\p{Zs}]\d{3})+)\z`)
	oneMark     = regexp.MustCompile(`\A[1-9]\d{0,2}[.,]\d{3}\z`)
	sizeForm    = regexp.MustCompile(`\A(?:([kmgtp])(i?))?(?:b|bytes?)?\z`)
	rateForm    = regexp.MustCompile(`\A(?i:([kmg])(i?))?(?:(B(?:/s)?)|(?i:bps|bits?(?:/?s)?)|b/s|)\z`)
	rateHeading = regexp.MustCompile(`\A[kmg]?(?:bps|bits?)\z`) // "MB/s" and "Mb/s" look alike without their case
	digitsOnly  = regexp.MustCompile(`\A\d*\z`)
)

// scale is the value of a prefix such as M or Mi.
func scale(prefix, binary string) int64 {
	base, n := int64(1000), int64(1)
	if binary != "" {
		base = 1024
	}
	if prefix != "" {
		for range 1 + strings.Index("kmgtp", strings.ToLower(prefix)) {
			n *= base
		}
	}
	return n
}

func sizeUnit(unit string) (bytes int64, ok bool) {
	m := sizeForm.FindStringSubmatch(strings.ToLower(unit))
	if m == nil {
		return 0, false
	}
	return scale(m[1], m[2]), true
}

func rateUnit(unit string) (bits int64, ok bool) {
	m := rateForm.FindStringSubmatch(unit)
	if m == nil {
		return 0, false
	}
	if bits = scale(m[1], m[2]); m[3] != "" {
		bits *= 8
	}
	return bits, true
}

func noUnit(unit string) (int64, bool) { return 1, unit == "" }

// amount reads a number with any marks that a locale puts in it, and a unit.
func (im *importer) amount(c cell, unitOf func(string) (int64, bool), example string) (int64, error) {
	bad := func() (int64, error) {
		return 0, fmt.Errorf("%s is not understood; write it like %s, or leave it empty for no limit", quote(c.text), example)
	}
	m := amountForm.FindStringSubmatch(strings.TrimPrefix(c.text, "'"))
	if m == nil {
		return bad()
	}
	digits, exponent, unit := m[1], m[2], m[3]
	if unit == "" {
		unit = c.unit
	}
	factor, ok := unitOf(unit)
	if !ok {
		return bad()
	}
	// 1,234 of a thing that has no fractions can only be a thousand and more.
	eitherWay := oneMark.MatchString(digits) && exponent == "" && !c.verbatim
	if eitherWay && (factor > 1 || strings.HasSuffix(digits, ".000")) {
		return 0, fmt.Errorf("the mark in %s could part thousands or a fraction; write it without the mark, or with fewer decimals", quote(c.text))
	}
	n, ok := new(big.Rat).SetString(plainDecimal(digits, eitherWay) + exponent)
	if !ok || factor == 1 && !n.IsInt() {
		return bad()
	}
	if exponent != "" && !c.verbatim {
		im.warnings.add(c.line, "%s: a spreadsheet may have rounded %s; format the column as a number to keep every digit", c.name, quote(c.text))
	}
	whole := new(big.Int).Mul(n.Num(), big.NewInt(factor))
	if !whole.Quo(whole, n.Denom()).IsInt64() {
		return 0, fmt.Errorf("%s is too large; leave it empty for no limit", quote(c.text))
	}
	return whole.Int64(), nil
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
	if !digitsOnly.MatchString(fraction) || !digitsOnly.MatchString(whole) && !grouped.MatchString(whole) {
		return ""
	}
	return "0" + letters(whole) + "." + fraction + "0"
}

func readLimit(im *importer, c cell) (record.Limit, error) {
	if isNone(c.text) {
		return record.Limit{}, nil
	}
	unitOf, example := noUnit, "8"
	if c.field == Quota {
		unitOf, example = sizeUnit, "50GB"
	}
	n, err := im.amount(c, unitOf, example)
	switch {
	case err != nil:
	case n == 0:
		im.warnings.add(c.line, "%s is 0, which blocks the user; leave it empty for no limit", c.name)
	case c.field == Quota && n <= 1000:
		im.warnings.add(c.line, "%s is only %d bytes; for gigabytes write %[2]dGB", c.name, n)
	}
	return record.LimitOf(n), err
}

func readRate(im *importer, c cell) (bytes int64, err error) {
	if isNone(c.text) {
		return 0, nil
	}
	bits, err := im.amount(c, rateUnit, "10Mbit")
	if 0 < bits && bits <= 1000 {
		im.warnings.add(c.line, "%s is only %d bits a second; for megabits write %[2]dMbit", c.name, bits)
	}
	return bits/8 + min(bits%8, 1), err
}
