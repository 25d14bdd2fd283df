// Package units writes sizes, rates and times for people to read, and reads the period of a report.
package units

import "fmt"

// Size writes bytes with three digits and a decimal prefix, as in "1.50 GB".
func Size(bytes int64) string { return scaled(float64(bytes), "B") }

// Rate writes bits a second, as in "12.5 Mbit/s".
func Rate(bits float64) string { return scaled(bits, "bit/s") }

func scaled(n float64, unit string) string {
	const step, roundsUp = 1000, 999.5
	if n < roundsUp {
		return fmt.Sprintf("%.0f %s", n, unit)
	}
	prefixes := "kMGTPE"
	for n /= step; n >= roundsUp && len(prefixes) > 1; n /= step {
		prefixes = prefixes[1:]
	}
	return Figure(n) + " " + prefixes[:1] + unit
}

// Figure writes a number with as many decimals as make three digits.
func Figure(n float64) string {
	switch {
	case n < 9.995:
		return fmt.Sprintf("%.2f", n)
	case n < 99.95:
		return fmt.Sprintf("%.1f", n)
	}
	return fmt.Sprintf("%.0f", n)
}

// Count writes "1 user" or "2 users".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
