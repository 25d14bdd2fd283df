package main

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

func newUserLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log [NAME]",
		Short: "Show the audit trail of changes to users",
		Long: `Show when users were changed, through what, and what changed, newest first. A
change to many users at once has one line. NAME may be a removed user.`,
		Args: cobra.MaximumNArgs(1),
	}
	limit := cmd.Flags().IntP("limit", "n", 50, "show at most `N` changes; 0 for all")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *limit < 0 {
			return usagef("--limit cannot be negative; 0 shows all")
		}
		query := url.Values{"user": args}
		return withUsers(cmd, func(c *api.Client) error {
			entries, more, err := readAudit(cmd, c, query, *limit)
			if err != nil {
				return err
			}
			if more {
				defer report(cmd.ErrOrStderr(), "note: ", "there are older changes; --limit 0 shows all")
			}
			if *asJSON {
				return printJSON(cmd, entries)
			}
			return printAudit(cmd, entries)
		})
	}
	return cmd
}

// readAudit reads pages until it has limit entries, or all of them if that is 0.
func readAudit(cmd *cobra.Command, c *api.Client, query url.Values, limit int) (entries []api.AuditEntry, more bool, _ error) {
	const pageSize = 1000
	entries = []api.AuditEntry{}
	for {
		want := pageSize
		if limit > 0 {
			want = min(want, limit-len(entries))
		}
		query.Set("limit", strconv.Itoa(want))
		page, err := api.Get[api.Audit](cmd.Context(), c, api.AuditPath+"?"+query.Encode())
		if err != nil {
			return nil, false, err
		}
		entries = append(entries, page.Entries...)
		if page.Next == 0 || len(entries) == limit {
			return entries, page.Next != 0, nil
		}
		query.Set("before", strconv.FormatInt(page.Next, 10))
	}
}

func printAudit(cmd *cobra.Command, entries []api.AuditEntry) error {
	if len(entries) == 0 {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "No change has been recorded.")
		return err
	}
	var rows [][]string
	for _, e := range entries {
		rows = append(rows, []string{e.Time.Local().Format(time.DateTime), describe.AuditVia(e), describe.AuditWho(e), describe.AuditWhat(e)})
	}
	return display.Table(cmd.OutOrStdout(), []string{"TIME", "THROUGH", "USER", "CHANGE"}, rows)
}
