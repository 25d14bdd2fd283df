package api

import (
	"cmp"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const bitsPerByte = 8

var (
	amountForm = regexp.MustCompile(`\A(\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})[\s\p{Zs}]*([A-Za-z/]*)\z`)
	sizeUnit   = regexp.MustCompile(`\A(?i:([kmgtpe]i?)?(?:b|bytes?)?)\z`)
	bitsUnit   = regexp.MustCompile(`\A(?i:([kmgt]i?)?)(?:(?i:bits?(?:/s|/sec)?)|bps)\z|\A([KMGT]i?)?b/s\z`)
	bytesUnit  = regexp.MustCompile(`\A(?i:([kmgt]i?)?)(?:B/s|B/sec|(?i:bytes?/s(?:ec)?))\z`)
	// A size that cannot be mistaken for bits. It is a rate where the setting is in bytes a second.
	plainBytes = regexp.MustCompile(`\A(?i:([kmgt]i?)?)(?:B|(?i:bytes?))\z`)

	errSize     = errors.New("write a size like 50GB or 1.5GiB, with no comma")
	errSizeUnit = errors.New("the size has no unit; write it like 50GB, 500MB or 50B")
	errRate     = errors.New("write a rate like 10Mbit (bits a second) or 2MB/s (bytes a second), with no comma")
	errRateUnit = errors.New("the unit could mean bits or bytes; write a rate like 10Mbit (bits a second) or 2MB/s (bytes a second)")
	errFraction = errors.New("the amount is not a whole number; name a unit such as GB or Mbit")
	errTooLarge = errors.New("the amount is too large")
)

// IsNone reports whether text asks for no limit.
func IsNone(text string) bool {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "none", "never", "unlimited", "off":
		return true
	}
	return false
}

// ParseSize reads "50GB" or "1.5 GiB" as bytes. Only 0 needs no unit.
func ParseSize(text string) (int64, error) { return ParseSizeIn(text, "") }

// ParseSizeIn is ParseSize for a place that names a unit, such as "B" or "GB", which a bare number then has.
func ParseSizeIn(text, unit string) (int64, error) {
	number, written, ok := splitAmount(text)
	if !ok {
		return 0, errSize
	}
	unit = cmp.Or(written, unit)
	m := sizeUnit.FindStringSubmatch(unit)
	switch {
	case m == nil:
		return 0, errSize
	case unit == "" && number.Sign() != 0:
		return 0, errSizeUnit
	}
	return multiply(number, prefixValue(m[1]))
}

// ParseRate reads "10Mbit" or "2MB/s" as bits a second. The unit must say which of the two it counts.
func ParseRate(text string) (int64, error) {
	bits, err := ParseRateIn(text, "")
	if err == nil && bits == 0 {
		return 0, errors.New("a rate of 0 would let nothing through; write a rate like 10Mbit, or none")
	}
	return bits, err
}

// ParseRateIn is ParseRate for a place that names a unit, such as "bps" or "B/s", which a bare number then has.
// Where that unit counts bytes, a size such as "2MB" is so many a second. It takes 0.
func ParseRateIn(text, unit string) (int64, error) {
	number, written, ok := splitAmount(text)
	if !ok {
		return 0, errRate
	}
	if m := plainBytes.FindStringSubmatch(written); m != nil && bytesUnit.MatchString(unit) {
		return multiply(number, prefixValue(m[1])*bitsPerByte)
	}
	unit = cmp.Or(written, unit)
	if m := bitsUnit.FindStringSubmatch(unit); m != nil {
		return multiply(number, prefixValue(m[1]+m[2]))
	}
	if m := bytesUnit.FindStringSubmatch(unit); m != nil {
		return multiply(number, prefixValue(m[1])*bitsPerByte)
	}
	if unit == "" && number.Sign() == 0 {
		return 0, nil
	}
	return 0, errRateUnit
}

// ParseCount reads a limit of one or more.
func ParseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < 1 {
		return 0, errors.New("write a whole number from 1 up, or none")
	}
	return n, nil
}

// splitAmount takes no comma: "1,500MB" is one and a half to some people and fifteen hundred to others.
func splitAmount(text string) (number *big.Rat, unit string, ok bool) {
	m := amountForm.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return nil, "", false
	}
	number, ok = new(big.Rat).SetString(m[1])
	return number, m[2], ok
}

// prefixValue is 1,000,000 for "M" and 1,048,576 for "Mi".
func prefixValue(prefix string) int64 {
	if prefix == "" {
		return 1
	}
	base, value := int64(1000), int64(1)
	if len(prefix) == len("Mi") {
		base = 1024
	}
	for range 1 + strings.Index("kmgtpe", strings.ToLower(prefix[:1])) {
		value *= base
	}
	return value
}

// multiply rounds down. It refuses a fraction of the smallest unit, whose author had a larger one in mind.
func multiply(number *big.Rat, factor int64) (int64, error) {
	product := new(big.Int).Mul(number.Num(), big.NewInt(factor))
	product.Quo(product, number.Denom())
	switch {
	case !product.IsInt64():
		return 0, errTooLarge
	case !number.IsInt() && (factor <= bitsPerByte || product.Sign() == 0):
		return 0, errFraction
	}
	return product.Int64(), nil
}
