package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

// statsOptions are the flags of `stats`.
type statsOptions struct {
	period, user              string
	top                       int
	days, workers, fleet, csv bool
	everyUser                 bool // idle ones too, as a bill has them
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
		query, err := o.query()
		if err != nil {
			return err
		}
		return withUsers(cmd, func(c *api.Client) error {
			r, err := describe.ReadUsage(cmd.Context(), c, query)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, r)
			case o.csv:
				return printData(cmd.OutOrStdout(), func(w io.Writer) error { return r.WriteCSV(w, o.csvGroup()) })
			}
			return writeUsage(cmd.OutOrStdout(), r)
		})
	}
	return cmd
}

func (o statsOptions) query() (describe.UsageQuery, error) {
	q := describe.UsageQuery{User: o.user, Fleet: o.fleet, Workers: true, Users: true, Days: o.days, Top: o.top, Idle: o.everyUser}
	if err := q.SetPeriod(o.period, time.Now()); err != nil {
		return q, usagef("--period %q: %v", o.period, err)
	}
	if o.top < 0 {
		return q, usagef("--top cannot be negative; 0 lists all users")
	}
	return q, nil
}

// statsSection is one table of the report.
type statsSection struct {
	group string
	rows  []api.Usage
}

func statsSections(r *describe.Usage) []statsSection {
	all := []statsSection{{"worker", r.Workers}, {"user", r.Users}, {"day", r.Days}}
	return slices.DeleteFunc(all, func(s statsSection) bool { return len(s.rows) == 0 })
}

// usageName is the one thing that a row is grouped by.
func usageName(u api.Usage) string { return u.Worker + u.User + u.Day }

func writeUsage(w io.Writer, r *describe.Usage) error {
	fmt.Fprintf(w, "%s: %s down, %s up, %d connections\n", r.Period(), units.Size(r.Total.Down), units.Size(r.Total.Up), r.Total.Connects)
	for _, section := range statsSections(r) {
		var rows [][]string
		for _, u := range section.rows {
			rows = append(rows, []string{usageName(u), units.Size(u.Down), units.Size(u.Up), units.Size(u.Total), fmt.Sprintf("%.1f%%", r.Share(u)), fmt.Sprint(u.Connects)})
		}
		fmt.Fprintln(w)
		if err := display.Figures(w, []string{strings.ToUpper(section.group), "DOWN", "UP", "TOTAL", "SHARE", "CONNS"}, rows); err != nil {
			return err
		}
	}
	return nil
}

func (o statsOptions) csvGroup() string {
	switch {
	case o.days:
		return "day"
	case o.workers:
		return "worker"
	}
	return "user"
}
