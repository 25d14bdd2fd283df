package units

import (
	"testing"
	"time"
)

const refused = -1

func check[T ~int64](t *testing.T, parse func(string) (T, error), cases map[string]T) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q: got %v (%v), want %v", text, got, err, want)
		}
	}
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]int64{
		"50GB": 50e9, "50 gb": 50e9, "50G": 50e9, " 1.5GiB ": 3 << 29, "1024": 1024, "0": 0,
		"": refused, "-1GB": refused, "1,500MB": refused, "GB": refused, "10EB": refused, "5 bits": refused,
	})
}

func TestParseRate(t *testing.T) {
	check(t, ParseRate, map[string]int64{
		"10Mbit": 10e6, "10 mbit/s": 10e6, "10Mbps": 10e6, "10mbps": 10e6, "10Mb/s": 10e6, "512kbit": 512e3, "2MB/s": 16e6, "1KiB/s": 8192,
		"10": refused, "10M": refused, "10MB": refused, "10MBps": refused, "0Mbit": refused, "1,5Mbit": refused, "1.2.3Mbit": refused,
	})
}

func TestParseSpan(t *testing.T) {
	check(t, ParseSpan, map[string]time.Duration{
		"30d": 30 * Day, "+30D": 30 * Day, "2 weeks": 14 * Day, "1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute, "90min": 90 * time.Minute,
		"3mo": 90 * Day, "1 month": 30 * Day, "1y": 365 * Day,
		"": refused, "30": refused, "1m": refused, "5ms": refused, "0d": refused, "-3d": refused, "101y": refused, "99999999999999999999d": refused,
	})
}

var now = time.Date(2030, 3, 15, 1, 0, 0, 0, time.FixedZone("", 3*60*60)) // still the 14th in UTC

func TestParseMoment(t *testing.T) {
	for text, want := range map[string]string{
		"30d": "2030-04-14T01:00:00+03:00", "2031-01-31": "2031-01-31T00:00:00+03:00", "31.01.2031": "2031-01-31T00:00:00+03:00",
		"2031-1-5 18:30": "2031-01-05T18:30:00+03:00", "2031-01-31T18:00:00Z": "2031-01-31T18:00:00Z",
		"01/02/2031": "", "2031-02-30": "", "31.01.31": "", "soon": "",
	} {
		if got, err := ParseMoment(text, now); (err != nil) != (want == "") || err == nil && got.Format(time.RFC3339) != want {
			t.Errorf("%q: got %v (%v), want %q", text, got, err, want)
		}
	}
}

func TestParsePeriod(t *testing.T) {
	for text, want := range map[string]string{
		"today": "03-14 03-14", "yesterday": "03-13 03-13", "1d": "03-14 03-14", "7d": "03-08 03-14", "month": "03-01 03-14",
		"last-month": "02-01 02-28", "2028-02": "02-01 02-29", "2030-01-10..2030-02": "01-10 02-28", "2030-01-10": "01-10 01-10",
		"12h": "", "2030-02..2030-01": "", "2030-01..": "", "": "",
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

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "10Mbit", "2MB/s", "1d12h", "2030-01-10..2030-02", "9223372036854775807B/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := ParseSize(text); err == nil && n < 0 {
			t.Errorf("size %d", n)
		}
		if n, err := ParseRate(text); err == nil && n <= 0 {
			t.Errorf("rate %d", n)
		}
		if span, err := ParseSpan(text); err == nil && (span < time.Second || span > maxSpan) {
			t.Errorf("span %v", span)
		}
		if first, last, err := ParsePeriod(text, now); err == nil && last.Before(first) {
			t.Errorf("period %v to %v", first, last)
		}
	})
}
