package panel

import (
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

func TestDaysChartKeepsEveryByteInItsPlace(t *testing.T) {
	days := []api.Usage{{Day: "2030-01-02", Down: 3000, Up: 1000}, {Day: "2030-01-04", Down: 2000}}
	c := daysChart(&describe.Usage{From: "2030-01-01", To: "2030-01-05", Days: days})
	if len(c.Bars) != 5 || c.Bars[1].Title != "Jan 2: 3.00 kB down, 1.00 kB up" || c.Bars[1].Total != 100 || c.Bars[2].Total != 0 || c.Bars[3].Down != 50 {
		t.Errorf("five days: %+v", c)
	}
	c = daysChart(&describe.Usage{From: "2020-01-01", To: "2030-01-04", Days: days})
	var sum float64
	for _, b := range c.Bars {
		sum += b.down + b.up
	}
	if len(c.Bars) > maxBars || sum != 6000 {
		t.Errorf("ten years: %d bars of %v bytes", len(c.Bars), sum)
	}
}

func TestHistoryKeepsADayOfMeanRates(t *testing.T) {
	var l load
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l.addMinute(minute{start, 125_000, 0})
	if c := minutesChart(l.history()); c.Bars[59].Title != "00:00: 1.00 Mbit/s down, 0 bit/s up" || c.Bars[58].Title != "23:59: not recorded" {
		t.Errorf("one minute: %+v", c.Bars[58:])
	}
	for i := range 2000 {
		l.addMinute(minute{start.Add(time.Duration(i) * time.Minute), float64(i%2) * 250_000, 0})
	}
	if c := minutesChart(l.history()); len(l.history()) != 24*60 || c.Bars[0].Title != "09:43: 1.00 Mbit/s down, 0 bit/s up" {
		t.Errorf("%d minutes begin with %q", len(l.history()), c.Bars[0].Title)
	}
}
