package panel

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/heatmap"
	"mmgate/gateway/describe/units"
)

const (
	shownBackends = 50
	shownBusiest  = 8
	shownCores    = 8
	shownHints    = 3
)

type overviewPage struct {
	Status    api.Status
	Facts     [][]string
	Hints     []api.Block
	MoreHints int

	InFleet, WholeFleet bool
	Latest              heatmap.Row
	Rate                string // "" while there is no Latest
	Heat                heatTable
	HeatError           error

	Backends     []api.Backend
	MoreBackends int

	Charts      bool // false in a refresh of the live parts alone
	Hours, Days *chart
	DaysError   error
}

func (p *Panel) overview(r *request) (err error) {
	page := overviewPage{InFleet: p.settings.Load().Fleet, Charts: r.refresh() != "live"}
	page.WholeFleet = page.InFleet && r.Form.Has("fleet")
	if page.Status, err = api.Get[api.Status](r.Context(), r.api, "/v1/status"); err != nil {
		return err
	}
	page.Facts = describe.StatusRows(page.Status)
	blocks, err := api.Get[api.Blocks](r.Context(), r.api, "/v1/blocks")
	if err != nil {
		return err
	}
	page.Hints = hints(blocks.Blocks)
	page.MoreHints = max(len(page.Hints)-shownHints, 0) // one provider may be hundreds of networks
	page.Hints = page.Hints[:len(page.Hints)-page.MoreHints]
	if err := page.readBackends(r); err != nil {
		return err
	}

	var rows []heatmap.Row
	rows, page.HeatError = p.load.rows(r.Context(), page.WholeFleet)
	page.Heat = newHeatTable(rows)
	if len(rows) > 0 {
		page.Latest = rows[0]
		page.Latest.Busiest = rows[0].Busiest[:min(len(rows[0].Busiest), shownBusiest)]
		page.Rate = units.Rate(8 * (rows[0].Down + rows[0].Up))
	}
	if page.Charts {
		page.Hours = minutesChart(p.load.history())
		page.Days, page.DaysError = p.lastMonth(r, "", page.WholeFleet)
	}
	return r.render(http.StatusOK, "overview", "Overview", page)
}

// hints keeps the present blocks that are not among the problems.
func hints(blocks []api.Block) []api.Block {
	return slices.DeleteFunc(blocks, func(b api.Block) bool { return b.Alarm || b.Ended != nil })
}

// lastMonth is the chart of one user's traffic, or with "" of everyone's. It is nil while the report is being read.
func (p *Panel) lastMonth(r *request, user string, wholeFleet bool) (*chart, error) {
	q := describe.UsageQuery{User: user, Fleet: wholeFleet, Days: true}
	if err := q.SetPeriod("30d", time.Now()); err != nil {
		return nil, err
	}
	usage, err := p.reports.get(r, q)
	return daysChart(usage), err
}

func (page *overviewPage) readBackends(r *request) error {
	all, err := api.Get[[]api.Backend](r.Context(), r.api, "/v1/backends")
	if len(all) > shownBackends { // those with a fault must not be the ones left out
		slices.SortStableFunc(all, func(a, b api.Backend) int { return cmp.Compare(a.State, b.State) })
		page.MoreBackends = len(all) - shownBackends
	}
	page.Backends = all[:len(all)-page.MoreBackends]
	return err
}

type heatTable struct {
	Columns []heatmap.Column
	Cores   int
	Rows    [heatRows]heatRow // the last ones may be blank, so that the page does not move as they fill
}

type heatRow struct {
	Time         string
	Cells, Cores []heatmap.Cell
}

func newHeatTable(rows []heatmap.Row) heatTable {
	t := heatTable{Columns: heatmap.Columns}
	for _, column := range t.Columns {
		for i, cell := range column.Cells(rows) {
			t.Rows[i].Cells = append(t.Rows[i].Cells, cell)
		}
	}
	for i, row := range rows {
		t.Rows[i].Time = row.Time.Format(time.TimeOnly)
		// Of many cores, each cell shows the busiest of a few.
		for group := range slices.Chunk(row.Cores, max((len(row.Cores)+shownCores-1)/shownCores, 1)) {
			busiest := slices.Max(group)
			t.Rows[i].Cores = append(t.Rows[i].Cores, heatmap.Cell{Text: heatmap.Count(busiest), Heat: heatmap.Heat(busiest / 100)})
		}
		t.Cores = max(t.Cores, len(t.Rows[i].Cores))
	}
	return t
}

func drainPage(r *request) error {
	all, err := api.Get[[]api.Backend](r.Context(), r.api, "/v1/backends")
	if err != nil {
		return err
	}
	pool := slices.DeleteFunc(all, func(b api.Backend) bool { return b.Pool != r.Form.Get("pool") })
	i := slices.IndexFunc(pool, func(b api.Backend) bool { return b.Addr == r.Form.Get("addr") })
	if i < 0 {
		return &api.Error{Status: http.StatusNotFound, Message: "there is no such backend; the overview lists them"}
	}
	othersUp := slices.ContainsFunc(pool, func(b api.Backend) bool { return b.State == "up" && b.Addr != pool[i].Addr })
	return r.render(http.StatusOK, "drain", "Drain a backend", map[string]any{"Backend": pool[i], "Last": !othersUp})
}

func changeBackend(r *request) error {
	addr, verb, outcome := r.Form.Get("addr"), "drain", " gets no new clients."
	if r.Form.Has("resume") {
		verb, outcome = "resume", " is no longer drained."
	}
	path := api.Path("/v1/backends", addr, verb) + "?pool=" + url.QueryEscape(r.Form.Get("pool"))
	if _, err := api.Call[any](r.Context(), r.api, http.MethodPost, path, nil); err != nil {
		return err
	}
	r.notify("ok", addr+outcome)
	return r.redirect(root)
}
