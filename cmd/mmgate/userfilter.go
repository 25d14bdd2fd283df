package main

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

const selectionPath = "/v1/selection"

// choiceFlag returns a flag's parser that passes on one of the choices.
func choiceFlag(choices []string, set func(string)) func(string) error {
	return func(text string) error {
		text = strings.ToLower(strings.TrimSpace(text))
		if !slices.Contains(choices, text) {
			return fmt.Errorf("use one of %s", strings.Join(choices, ", "))
		}
		set(text)
		return nil
	}
}

// filterFlags adds the flags that choose users. They fill the query as they are parsed.
func filterFlags(cmd *cobra.Command) url.Values {
	query, flags := url.Values{}, cmd.Flags()
	addStatus := choiceFlag([]string{statusOK, "disabled", "expired", "quota"}, func(status string) { query.Add("status", status) })
	flags.Func("status", "only users whose `STATUS` is ok, disabled, expired or quota; several with commas", func(text string) error {
		for status := range strings.SplitSeq(text, ",") {
			if err := addStatus(status); err != nil {
				return err
			}
		}
		return nil
	})
	flags.Func("expires-within", "only users whose access will end within `LENGTH`, such as 3d", func(text string) error {
		span, err := api.ParseSpan(text)
		query.Set("expires_within_secs", fmt.Sprint(int64(span/time.Second)))
		return err
	})
	flags.Func("used-over", "only users who have used over `AMOUNT`: 10GB, or 80% of their quota", func(text string) error {
		if number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%"); isPercent {
			percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
			if inRange := percent >= 0 && percent <= 100; err != nil || !inRange {
				return errors.New("write a share from 0% to 100%")
			}
			query.Set("used_over_percent", fmt.Sprint(percent))
			return nil
		}
		size, err := api.ParseSize(text)
		query.Set("used_over_bytes", fmt.Sprint(size))
		return err
	})
	flags.Func("search", "only users with `TEXT` in their name or note", func(text string) error {
		text, err := verbatim(text)
		query.Set("search", text)
		return err
	})
	flags.BoolFunc("online", "only users with a connection", func(text string) error {
		on, err := strconv.ParseBool(text)
		if on {
			query.Set("online", "true")
		}
		return err
	})
	return query
}

// selection is the flags by which `user set` and `user rm` cover many users.
type selection struct {
	query url.Values
	yes   *bool
}

func selectionFlags(cmd *cobra.Command) selection {
	s := selection{filterFlags(cmd), cmd.Flags().Bool("yes", false, "go ahead with a filter; without it the users are only counted")}
	switchFlag(cmd, "all", "every user, in place of a filter", func() { s.query.Set("all", "true") })
	return s
}

// check requires either names or a filter, and not both.
func (s selection) check(names []string) error {
	switch {
	case len(names) > 0 && len(s.query) > 0:
		return usagef("give either a name or a filter, not both")
	case len(names) == 0 && len(s.query) == 0:
		return usagef("name a user, or give a filter such as --status expired")
	case s.query.Has("all") && len(s.query) > 1:
		return usagef("give either --all or a filter, not both")
	}
	return nil
}

// apply makes the change, or without --yes counts the users and fails. done is "changed" or "removed".
func (s selection) apply(cmd *cobra.Command, method string, body any, done string, asJSON bool) error {
	s.query.Set("dry_run", strconv.FormatBool(!*s.yes))
	return withUsers(cmd, func(c *api.Client) error {
		n, err := api.Call[api.Selected](cmd.Context(), c, method, selectionPath+"?"+s.query.Encode(), body)
		if err != nil {
			return err
		}
		if asJSON {
			err = printJSON(cmd, n)
		} else {
			_, err = fmt.Fprint(cmd.OutOrStdout(), describe.Selected(n, done))
		}
		if err == nil && n.DryRun {
			return errors.New("nothing was " + done + "; add --yes to go ahead, or see the users with mmgate user ls and the same filter")
		}
		return err
	})
}
