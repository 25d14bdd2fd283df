package panel

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"time"

	"mmgate/gateway/describe"
)

const shownTop = 50

var periods = []option{
	{"today", "Today"}, {"7d", "7 days"}, {"30d", "30 days"}, {"month", "This month"}, {"last-month", "Last month"}, {"all", "All time"},
}

type usagePage struct {
	Periods []option
	Period  field
	InFleet bool
	Edge    string // "own" for this edge's share of a fleet

	Usage *describe.Usage // nil while it is being read
	Days  *chart
	Error error
}

// usageQuery covers the whole fleet unless asked not to, since that is what customers are billed for.
func (p *Panel) usageQuery(r *request) (q describe.UsageQuery, period string, err error) {
	q.Fleet, period = p.settings.Load().Fleet && r.Form.Get("edge") == "", cmp.Or(r.Form.Get("period"), "30d")
	err = q.SetPeriod(period, time.Now())
	return q, period, err
}

func (p *Panel) usagePage(r *request) error {
	q, period, err := p.usageQuery(r)
	page := usagePage{
		Periods: periods, InFleet: p.settings.Load().Fleet, Edge: r.Form.Get("edge"),
		Period: field{Name: "period", Label: "Another period", Value: period, Hint: "Or 2030-01, or 2030-01-10..2030-01-20"},
	}
	if err != nil {
		page.Period.Error, page.Period.Focus = err.Error(), true
		return r.render(http.StatusBadRequest, "usage", "Usage", page)
	}
	q.Days, q.Users, q.Top = true, true, shownTop
	page.Usage, page.Error = p.reports.get(r, q)
	page.Days = daysChart(page.Usage)
	return r.render(http.StatusOK, "usage", "Usage", page)
}

// usageCSV gives the file of mmgate stats --csv.
func (p *Panel) usageCSV(r *request) error {
	q, _, err := p.usageQuery(r)
	if err != nil {
		return badRequest("the period cannot be read: %v", err)
	}
	group := r.Form.Get("by")
	switch group {
	case "user":
		q.Users, q.Idle = true, true
	case "day":
		q.Days = true
	case "worker":
		q.Workers = true
	default:
		return badRequest("by must be user, day or worker")
	}
	usage, err := describe.ReadUsage(r.Context(), r.api, q)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("usage-by-%s-%s-to-%s.csv", group, cmp.Or(q.From, "start"), cmp.Or(q.To, time.Now().UTC().Format(time.DateOnly)))
	return r.download(name, "text/csv; charset=utf-8", func(w io.Writer) error { return usage.WriteCSV(w, group) })
}
