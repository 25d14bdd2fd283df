package customer

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/feature/plural"
	"golang.org/x/text/language"

	"mmgate/gateway/describe/units"
)

var (
	translations = []*translation{&english, &russian, &persian}
	matcher      = language.NewMatcher([]language.Tag{english.Tag, russian.Tag, persian.Tag})
)

// chooseLanguage reads an Accept-Language header. English is the default.
func chooseLanguage(header string) *translation {
	_, i := language.MatchStrings(matcher, header)
	return translations[i]
}

func (t *translation) size(bytes int64) string {
	number, unit, _ := strings.Cut(units.Size(bytes), " ")
	if own, ok := t.units[unit]; ok {
		unit = own
	}
	return t.digits.Replace(number) + "\u00a0" + unit
}

// nouns are a word's forms after a number. plural.Other stands for those that are missing.
type nouns map[plural.Form]string

func (t *translation) count(n int64, forms nouns) string {
	noun, ok := forms[plural.Cardinal.MatchPlural(t.Tag, int(n), 0, 0, 0, 0)]
	if !ok {
		noun = forms[plural.Other]
	}
	return t.digits.Replace(strconv.FormatInt(n, 10)) + "\u00a0" + noun
}

// A page without script cannot learn the reader's time zone, so each language names one.
// Neither of these has daylight saving time.
var (
	moscow = time.FixedZone("", 3*60*60)
	tehran = time.FixedZone("", (3*60+30)*60)
)

func englishMoment(t time.Time) string { return t.UTC().Format("2 January 2006, 15:04\u00a0UTC") }

var russianMonths = strings.Fields("января февраля марта апреля мая июня июля августа сентября октября ноября декабря")

func russianMoment(t time.Time) string {
	t = t.In(moscow)
	return fmt.Sprintf("%d %s %d, %s\u00a0МСК", t.Day(), russianMonths[t.Month()-1], t.Year(), t.Format("15:04"))
}

var persianDigits = strings.NewReplacer("0", "۰", "1", "۱", "2", "۲", "3", "۳", "4", "۴", "5", "۵", "6", "۶", "7", "۷", "8", "۸", "9", "۹", ".", "٫")

// persianMoment uses the Solar Hijri calendar.
func persianMoment(t time.Time) string {
	t = t.In(tehran)
	year, month, day := solarDate(t)
	return persianDigits.Replace(fmt.Sprintf("%d %s %d، ساعت %s به وقت تهران", day, solarMonths[month-1], year, t.Format("15:04")))
}
