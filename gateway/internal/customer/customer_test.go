package customer

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/mtproto"
)

// Customers keep their addresses across releases. Python's hmac and base64 gave the token.
func TestTheAddressNeverChanges(t *testing.T) {
	u, err := ParseURL(" https://example.org/my/ ")
	got := (&Settings{URL: u}).Address(mtproto.Secret{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
	if err != nil || got != "https://example.org/my/guvqexynizebabvm5nxaizg7sz5eagjy" {
		t.Errorf("%s, %v", got, err)
	}
}

func TestABadURLIsExplained(t *testing.T) {
	for text, want := range map[string]string{
		"example.org/my": "https address", "http://example.org/my": "https address", "https://example.org": "needs a path",
		"https://example.org/кабинет": "Latin", "https://example.org/my?a": "query", "https://u:p@example.org/my": "user", "https://example.org/../my": "needs a path",
	} {
		if _, err := ParseURL(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}

func TestTheBrowserChoosesTheLanguage(t *testing.T) {
	for header, want := range map[string]string{
		"": "en", "de-DE,de;q=0.9": "en", ";;;": "en", "*": "en", "en-US,en;q=0.9,ru;q=0.8": "en",
		"ru-RU,ru;q=0.9,en;q=0.8": "ru", "de,ru;q=0.5": "ru", "en;q=0.3,fa-IR": "fa", "fa-AF": "fa", "ru;q=0,fa;q=0.1": "fa",
	} {
		if got := chooseLanguage(header).Tag.String(); got != want {
			t.Errorf("%q gives %s, want %s", header, got, want)
		}
	}
}

// The dates are those that ICU gives.
func TestSolarDates(t *testing.T) {
	for date, want := range map[string][3]int{
		"2025-03-20": {1403, 12, 30}, "2025-03-21": {1404, 1, 1}, "2026-03-20": {1404, 12, 29}, "2027-01-01": {1405, 10, 11},
		"2028-09-21": {1407, 6, 31}, "2028-09-22": {1407, 7, 1}, "2030-01-31": {1408, 11, 12},
	} {
		day, _ := time.Parse(time.DateOnly, date)
		if y, m, d := solarDate(day); [3]int{y, m, d} != want {
			t.Errorf("%s is %d/%d/%d, want %v", date, y, m, d, want)
		}
	}
}

func TestFiguresAreWrittenInEachLanguage(t *testing.T) {
	now := time.Date(2030, 1, 8, 21, 30, 0, 0, time.UTC)
	account := Account{Status: "ok", Used: 1_500_000_000, Quota: new(int64(10e9)), QuotaPeriod: "monthly", Expires: new(now.AddDate(0, 0, 32))}
	for lang, parts := range map[*translation][]string{
		&english: {"8.50 GB", "1.50 GB of 10.0 GB used", "Resets on 1 February 2030, 00:00 UTC", "32 days", "Until 9 February 2030, 21:30 UTC"},
		&russian: {"8,50 ГБ", "32 дня", "До 10 февраля 2030, 00:30 МСК"},
		&persian: {`dir="rtl"`, "۸٫۵۰ گیگابایت", "۳۲ روز", "۲۲ بهمن ۱۴۰۸، ساعت ۰۱:۰۰"},
	} {
		page, err := render(&account, lang, now)
		for _, part := range parts {
			if !strings.Contains(strings.ReplaceAll(string(page), "\u00a0", " "), part) {
				t.Errorf("the page in %v lacks %q (%v)", lang.Tag, part, err)
			}
		}
	}
	for left, want := range map[time.Duration]string{-time.Hour: "0\u00a0days", time.Minute: "Under an hour", 47 * time.Hour: "47\u00a0hours"} {
		if got := timeLeft(new(now.Add(left)), &english, now).Value; got != want {
			t.Errorf("%v is %q, want %q", left, got, want)
		}
	}
}

func TestOneUserCannotTakeEveryPlace(t *testing.T) {
	greedy, other := mtproto.Secret{1}, mtproto.Secret{2}
	s := New(Options{
		Follow:  func(index *capability.Index) { index.Set(greedy, ""); index.Set(other, "") },
		Account: func(mtproto.Secret) (Account, bool) { return Account{Status: "ok"}, true },
	})
	u, _ := ParseURL("https://example.org/my")
	settings := Settings{URL: u}
	s.Configure(settings)
	status := func(secret mtproto.Secret) int {
		w := httptest.NewRecorder()
		s.Serve(w, httptest.NewRequest(http.MethodGet, settings.Address(secret), nil), http.NotFoundHandler())
		return w.Code
	}
	for range maxUserRequests {
		s.enter(greedy)
	}
	if a, b := status(greedy), status(other); a != http.StatusTooManyRequests || b != http.StatusOK {
		t.Errorf("the user with stalled requests gets %d, and another %d", a, b)
	}
	s.leave(greedy)
	if got := status(greedy); got != http.StatusOK || len(s.byUser) != 1 {
		t.Errorf("with a free place they get %d, and %d users are counted", got, len(s.byUser))
	}
}
