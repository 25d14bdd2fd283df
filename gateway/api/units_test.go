package api

import (
	"strings"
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

func in(parse func(string, string) (int64, error), unit string) func(string) (int64, error) {
	return func(text string) (int64, error) { return parse(text, unit) }
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]int64{
		"50GB": 50e9, "50 gb": 50e9, "50G": 50e9, " 1.5GiB ": 3 << 29, "1024B": 1024, "0": 0, "050GB": 50e9, "4.35GB": 4_350_000_000,
		"9223372036854775807B": 1<<63 - 1, "50": refused, "1.5B": refused, "0.0001kB": refused,
		"": refused, "-1GB": refused, "1,500MB": refused, "GB": refused, "10EB": refused, "5 bits": refused, "5MB/s": refused,
	})
	check(t, in(ParseSizeIn, "B"), map[string]int64{"50": 50, "50kB": 50e3, "1.5": refused})
	check(t, in(ParseSizeIn, "GB"), map[string]int64{"50": 50e9, "0.5": 500e6, "50kB": 50e3})
}

func TestParseRate(t *testing.T) {
	check(t, ParseRate, map[string]int64{
		"10Mbit": 10e6, "10 mbit/s": 10e6, "10Mbps": 10e6, "10mbps": 10e6, "10Mb/s": 10e6, "512kbit": 512e3, "2MB/s": 16e6, "1KiB/s": 8192,
		"10": refused, "10M": refused, "10MB": refused, "10Mb": refused, "10MBps": refused, "10MBPS": refused, "10mb/s": refused,
		"0": refused, "0Mbit": refused, "1,5Mbit": refused, "1.2.3Mbit": refused, "9223372036854775807B/s": refused,
	})
	check(t, in(ParseRateIn, "bps"), map[string]int64{"8000": 8000, "0": 0, "1MB/s": 8e6, "10M": refused, "10MB": refused, "10MBps": refused})
	check(t, in(ParseRateIn, "B/s"), map[string]int64{"4096": 32768, "1.5MB": 12e6, "10Mbit": 10e6, "10M": refused, "10Mb": refused, "10MBps": refused})
}

func TestParseDuration(t *testing.T) {
	check(t, ParseDuration, map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "1h30m": 90 * time.Minute, "10m": 10 * time.Minute, "1 h": time.Hour, "7d": 7 * Day, "0": 0, "0s": 0,
		"1d12h": 36 * time.Hour, "87600h0m0.001s": 3650*Day + time.Millisecond, "250µs": 250 * time.Microsecond, "2 mins": 2 * time.Minute,
		"": refused, "30": refused, "1M": refused, "-1s": refused, "1h30": refused, "5 fortnights": refused, "60y60y": refused,
	})
}

func TestParseSpan(t *testing.T) {
	check(t, ParseSpan, map[string]time.Duration{
		"30d": 30 * Day, "+30D": 30 * Day, "2 weeks": 14 * Day, "1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute, "90min": 90 * time.Minute,
		"3mo": 90 * Day, "1 month": 30 * Day, "1y": 365 * Day, "1h30m": 90 * time.Minute, "1m30s": 90 * time.Second,
		"": refused, "30": refused, "1m": refused, "1y6m": refused, "1m15d": refused, "5ms": refused, "0d": refused, "-3d": refused,
		"101y": refused, "99999999999999999999d": refused,
	})
}

var now = time.Date(2030, 3, 15, 1, 0, 0, 0, time.FixedZone("", 3*60*60))

func TestParseMoment(t *testing.T) {
	for text, want := range map[string]string{
		"30d": "2030-04-14T01:00:00+03:00", "2031-01-31": "2031-01-31T00:00:00+03:00", "31.01.2031": "2031-01-31T00:00:00+03:00",
		"2031-1-5 18:30": "2031-01-05T18:30:00+03:00", "2031-01-31T18:00:00Z": "2031-01-31T18:00:00Z", "2031/01/31": "2031-01-31T00:00:00+03:00",
	} {
		if got, err := ParseMoment(text, now); err != nil || got.Format(time.RFC3339) != want {
			t.Errorf("%q: got %v (%v), want %q", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"01/02/2031": "2030-01-31", "2031-02-30": "2030-01-31", "31.01.31": "2030-01-31", "soon": "30d", "1m": "3mo",
		"1405/10/11": "Jalali", "1405-02-31": "Jalali", "11.10.1405": "Jalali", "۱۴۰۵/۱۰/۱۱": "Jalali", "1405-10-11T00:00:00Z": "Jalali",
		"1448-07-22": "Islamic", "2570-01-01": "Buddhist", "0027-01-01": "not plausible", "3027-01-01": "not plausible",
	} {
		if got, err := ParseMoment(text, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v (%v), want an error with %q", text, got, err, want)
		}
	}
}

func FuzzUnits(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "10Mbit", "2MB/s", "1d12h", "1h30m0.5s", "9223372036854775807B/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := ParseSize(text); err == nil && n < 0 {
			t.Errorf("size %d", n)
		}
		if n, err := ParseRate(text); err == nil && n <= 0 {
			t.Errorf("rate %d", n)
		}
		got, err := ParseDuration(text)
		if err == nil && (got < 0 || got > maxDuration) {
			t.Errorf("duration %v", got)
		}
		if want, goErr := time.ParseDuration(text); err == nil && goErr == nil && (got-want).Abs() > time.Microsecond {
			t.Errorf("got %v, where Go reads %v", got, want)
		}
	})
}
