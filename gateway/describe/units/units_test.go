package units

import (
	"testing"
	"time"
)

var now = time.Date(2030, 3, 15, 1, 0, 0, 0, time.FixedZone("", 3*60*60)) // still the 14th in UTC

func TestParsePeriod(t *testing.T) {
	for text, want := range map[string]string{
		"today": "03-14 03-14", "yesterday": "03-13 03-13", "1d": "03-14 03-14", "7d": "03-08 03-14", "month": "03-01 03-14",
		"last-month": "02-01 02-28", "2028-02": "02-01 02-29", "2030-01-10..2030-02": "01-10 02-28", "2030-01-10": "01-10 01-10",
		"12h": "", "1405-10": "", "2030-02..2030-01": "", "2030-01..": "", "": "",
	} {
		first, last, err := ParsePeriod(text, now)
		if got := first.Format("01-02 ") + last.Format("01-02"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %s (%v), want %q", text, got, err, want)
		}
	}
}

func TestSizeHasThreeDigits(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 999: "999 B", 1000: "1.00 kB", 9996: "10.0 kB", 99_960: "100 kB", 999_499: "999 kB", 999_500: "1.00 MB", 1<<63 - 1: "9.22 EB",
	} {
		if got := Size(n); got != want {
			t.Errorf("%d: got %q, want %q", n, got, want)
		}
	}
}
