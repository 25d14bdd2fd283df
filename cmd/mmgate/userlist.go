package main

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

const statusOK = "ok"

func newUserListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [TEXT]",
		Aliases: []string{"list"},
		Short:   "List the users, or those with TEXT in their name or note",
		Example: `  mmgate user ls --expires-within 3d --sort expires
  mmgate user ls --used-over 80% --status ok
  mmgate user ls --sort used --limit 20 --offset 20`,
		Args: cobra.MaximumNArgs(1),
	}
	query, asJSON := filterFlags(cmd), jsonFlag(cmd)
	pageFlags(cmd, query)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if text := strings.Join(args, ""); text != "" {
			query.Add("search", text)
		}
		if len(query["search"]) > 1 {
			return usagef("give either TEXT or --search, not both")
		}
		return withUsers(cmd, func(c *api.Client) error {
			if *asJSON {
				return printUsersJSON(cmd, c, query)
			}
			return printUserTable(cmd, c, query)
		})
	}
	return cmd
}

func pageFlags(cmd *cobra.Command, query url.Values) {
	number := func(name string, least uint64) func(string) error {
		return func(text string) error {
			n, err := strconv.ParseUint(text, 10, 31)
			if err != nil || n < least {
				return fmt.Errorf("write a whole number from %d up", least)
			}
			query.Set(name, text)
			return nil
		}
	}
	cmd.Flags().Func("sort", "sort by `KEY`: name, expires (soonest first), used or connections (most first)",
		choiceFlag([]string{"name", "expires", "used", "connections"}, func(key string) { query.Set("sort", key) }))
	switchFlag(cmd, "reverse", "reverse the order", func() { query.Set("reverse", "true") })
	cmd.Flags().Func("limit", "list at most `N` users", number("limit", 1))
	cmd.Flags().Func("offset", "leave out the first `N` users", number("offset", 0))
}

// printUsersJSON passes on the gateway's own JSON, since decoding it would take longer than all the rest.
func printUsersJSON(cmd *cobra.Command, c *api.Client, query url.Values) error {
	query.Set("envelope", "false")
	body, err := c.Open(cmd.Context(), http.MethodGet, usersPath+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	text := bufio.NewReader(body)
	if first, _ := text.Peek(1); string(first) == "{" { // it has ignored the query
		return api.ErrOlderGateway
	}
	return printJSONText(cmd, text)
}

func printUserTable(cmd *cobra.Command, c *api.Client, query url.Values) error {
	page, err := api.CallEnvelope[[]api.UserRow](cmd.Context(), c, http.MethodGet, selectionPath+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	header := []string{"NAME", "STATUS", "CONNS", "IPS", "USED", "QUOTA", "EXPIRES"}
	if slices.ContainsFunc(page.Data, func(u api.UserRow) bool { return u.Note != "" }) {
		header = append(header, "NOTE")
	}
	rows := make([][]string, len(page.Data))
	for i, u := range page.Data {
		rows[i] = userRow(u)[:len(header)]
	}
	if err := display.Table(cmd.OutOrStdout(), header, rows); err != nil {
		return err
	}
	if page.Total != nil && len(rows) < *page.Total {
		report(cmd.ErrOrStderr(), "note: ", fmt.Sprintf("these are %d of %s", len(rows), units.Count(*page.Total, "user")))
	}
	return nil
}

func userRow(u api.UserRow) []string {
	const noteLength = 40
	quota, expires, note := "-", "-", u.Note
	if u.Quota != nil {
		quota = units.Size(*u.Quota)
	}
	if u.Expires != nil {
		expires = units.Moment(*u.Expires)
	}
	if utf8.RuneCountInString(note) > noteLength {
		note = string([]rune(note)[:noteLength-1]) + "…"
	}
	return []string{u.Name, u.Status, describe.OutOf(u.Conns, u.MaxConns, "/"), describe.OutOf(u.AddrCount, u.MaxAddrs, "/"), units.Size(u.Used), quota, expires, note}
}

// describeStatus says why a user cannot connect, and how to fix it.
func describeStatus(u api.User) string {
	fix := func(flag string) string {
		if strings.HasPrefix(u.Source, "/") {
			return "change that in " + u.Source
		}
		return "use mmgate user set " + flag
	}
	state := describe.State(u.Status)
	switch u.Status {
	case "disabled":
		return state + "; " + fix("--enable")
	case "expired":
		return state + "; " + fix("--renew 30d")
	case "quota":
		return state + "; raise it, or use mmgate user set --reset-quota"
	}
	return state
}

// userDetails returns a user as rows of a name and a value.
func userDetails(u api.User) [][]string {
	return append([][]string{{"user", u.Name}, {"status", describeStatus(u)}}, describe.UserRows(u)...)
}
