package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/cmd/mmgate/internal/units"
	"mmgate/gateway/api"
	"mmgate/gateway/ops"
)

// statsOptions are the flags of `stats`.
type statsOptions struct {
	period, user              string
	top                       int
	days, workers, fleet, csv bool
	everyUser                 bool // idle ones too, as a bill has them
}

// statsReport is what `stats` prints.
type statsReport struct {
	From    string      `json:"from,omitempty"`
	To      string      `json:"to,omitempty"`
	Total   api.Usage   `json:"total"`
	Workers []api.Usage `json:"workers"`
	Users   []api.Usage `json:"users"`
	Days    []api.Usage `json:"days,omitempty"`
}

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Report traffic by worker and by user",
		Long: `Report users' traffic for a period: in all, by worker, and for the top users. Days are UTC days.
--csv and --json list every user, unless --top is given. CSV has one kind of row: users, or
days with --days, or workers with --workers.`,
		Example: `  mmgate stats --period 7d
  mmgate stats --period last-month --csv > bill.csv
  mmgate stats --user alice --days`,
		Args: cobra.NoArgs,
	}
	var o statsOptions
	flags := cmd.Flags()
	flags.StringVarP(&o.period, "period", "p", "30d", "the `DAYS`: today, yesterday, 7d, month, last-month, 2030-01, 2030-01-10..2030-01-20 or all")
	flags.StringVar(&o.user, "user", "", "count only the user `NAME`")
	flags.IntVar(&o.top, "top", 50, "list the `N` users with the most traffic; 0 lists all")
	flags.BoolVar(&o.days, "days", false, "add a row for each day")
	flags.BoolVar(&o.workers, "workers", false, "with --csv, print a row for each worker")
	flags.BoolVar(&o.fleet, "fleet", false, "add up all edges of the fleet")
	flags.BoolVar(&o.csv, "csv", false, "print CSV")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
	cmd.MarkFlagsMutuallyExclusive("days", "workers")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.csv || *asJSON {
			if !flags.Changed("top") {
				o.top = 0
			}
			o.everyUser = o.top == 0
		}
		r, err := o.newReport()
		if err != nil {
			return err
		}
		return withUsers(cmd, func(c *api.Client) error {
			switch err := r.fill(cmd, c, o); {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, r)
			case o.csv:
				return printData(cmd.OutOrStdout(), r.csvSection(o).writeCSV)
			}
			return r.writeTables(cmd.OutOrStdout())
		})
	}
	return cmd
}

func (o statsOptions) newReport() (*statsReport, error) {
	first, last, err := units.ParsePeriod(o.period, time.Now())
	switch {
	case err != nil:
		return nil, usagef("--period %q: %v", o.period, err)
	case o.top < 0:
		return nil, usagef("--top cannot be negative; 0 lists all users")
	case last.IsZero():
		return &statsReport{}, nil
	}
	return &statsReport{From: first.Format(time.DateOnly), To: last.Format(time.DateOnly)}, nil
}

func (r *statsReport) fill(cmd *cobra.Command, c *api.Client, o statsOptions) error {
	ask := func(query url.Values) ([]api.Usage, error) {
		maps.Copy(query, url.Values{"from": {r.From}, "to": {r.To}, "user": {o.user}, "fleet": {strconv.FormatBool(o.fleet)}})
		return api.Get[[]api.Usage](cmd.Context(), c, "/v1/usage?"+query.Encode())
	}
	byUser := url.Values{"by": {"user"}}
	if o.everyUser {
		byUser.Set("idle", "true")
	} else if o.top > 0 {
		byUser.Set("limit", strconv.Itoa(o.top))
	}
	// Each query reads the whole period, so they run concurrently.
	var errs [3]error
	var asking sync.WaitGroup
	asking.Go(func() { r.Workers, errs[0] = ask(url.Values{"by": {"worker"}}) })
	asking.Go(func() { r.Users, errs[1] = ask(byUser) })
	if o.days {
		asking.Go(func() { r.Days, errs[2] = ask(url.Values{"by": {"day"}}) })
	}
	asking.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	for _, u := range r.Workers {
		r.Total = api.Usage{Up: r.Total.Up + u.Up, Down: r.Total.Down + u.Down, Total: r.Total.Total + u.Total, Connects: r.Total.Connects + u.Connects}
	}
	if o.user != "" && len(r.Workers) == 0 { // a misspelt name must not pass for an idle user
		if _, err := api.Get[api.User](cmd.Context(), c, api.Path(usersPath, o.user)); err != nil {
			return err
		}
	}
	return nil
}

// statsSection is one table of the report.
type statsSection struct {
	group string
	rows  []api.Usage
}

func (r *statsReport) sections() []statsSection {
	all := []statsSection{{"worker", r.Workers}, {"user", r.Users}, {"day", r.Days}}
	return slices.DeleteFunc(all, func(s statsSection) bool { return len(s.rows) == 0 })
}

// usageName is the one thing that a row is grouped by.
func usageName(u api.Usage) string { return u.Worker + u.User + u.Day }

func (r *statsReport) writeTables(w io.Writer) error {
	period := "All time"
	if r.From != "" {
		period = r.From + " to " + r.To + " UTC"
	}
	fmt.Fprintf(w, "%s: %s down, %s up, %d connections\n", period, units.Size(r.Total.Down), units.Size(r.Total.Up), r.Total.Connects)
	for _, section := range r.sections() {
		var rows [][]string
		for _, u := range section.rows {
			share := min(100*float64(u.Total)/float64(max(r.Total.Total, 1)), 100) // a table may be a moment younger than the total
			rows = append(rows, []string{usageName(u), units.Size(u.Down), units.Size(u.Up), units.Size(u.Total), fmt.Sprintf("%.1f%%", share), fmt.Sprint(u.Connects)})
		}
		fmt.Fprintln(w)
		if err := display.Figures(w, []string{strings.ToUpper(section.group), "DOWN", "UP", "TOTAL", "SHARE", "CONNS"}, rows); err != nil {
			return err
		}
	}
	return nil
}

func (r *statsReport) csvSection(o statsOptions) statsSection {
	switch {
	case o.days:
		return statsSection{"day", r.Days}
	case o.workers:
		return statsSection{"worker", r.Workers}
	}
	return statsSection{"user", r.Users}
}

// writeCSV starts with a byte-order mark if a name is not ASCII, or Excel would garble it.
func (s statsSection) writeCSV(w io.Writer) error {
	records := [][]string{{"group", "name", "bytes_down", "bytes_up", "bytes_total", "connections"}}
	for _, u := range s.rows {
		name := cmp.Or(u.Day, u.Worker, ops.CSVCell(u.User))
		if utf8.RuneCountInString(name) != len(name) {
			records[0][0] = "\ufeffgroup"
		}
		records = append(records, []string{s.group, name, fmt.Sprint(u.Down), fmt.Sprint(u.Up), fmt.Sprint(u.Total), fmt.Sprint(u.Connects)})
	}
	return csv.NewWriter(w).WriteAll(records)
}
