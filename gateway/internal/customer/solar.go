package customer

import "time"

var solarMonths = [12]string{"فروردین", "اردیبهشت", "خرداد", "تیر", "مرداد", "شهریور", "مهر", "آبان", "آذر", "دی", "بهمن", "اسفند"}

// solarDate returns t's day in the Solar Hijri calendar, with months from 1. It uses the arithmetic
// rule of 8 leap years in 33, as the calendars of phones do.
func solarDate(t time.Time) (year, month, day int) {
	const longMonths = 6 // of 31 days; the others have 30, or what is left
	year = t.Year() - 621
	if daysIntoSolarYear(t, year) < 0 {
		year--
	}
	days := daysIntoSolarYear(t, year)
	if days < longMonths*31 {
		return year, days/31 + 1, days%31 + 1
	}
	days -= longMonths * 31
	return year, longMonths + days/30 + 1, days%30 + 1
}

func daysIntoSolarYear(t time.Time, year int) int {
	const secondsInDay = 24 * 60 * 60
	leapYearsBefore := (8*year + 21) / 33
	newYear := time.Date(622, time.March, 21+365*(year-1)+leapYearsBefore, 0, 0, 0, 0, time.UTC)
	date := time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC)
	return int((date.Unix() - newYear.Unix()) / secondsInDay)
}
