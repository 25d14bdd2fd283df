package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
)

func newWebhookCommand() *cobra.Command {
	test := &cobra.Command{
		Use:   "test",
		Short: "Send a test event to each webhook",
		Long: `Have the running gateway send a signed event of the type "test" to each webhook,
once, and show the answers. A webhook that takes it gets its waiting events at once.`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(test)
	test.RunE = func(cmd *cobra.Command, _ []string) error {
		results, err := post[[]api.WebhookTest](cmd, api.WebhookTestPath)
		if err != nil {
			return err
		}
		if len(results) == 0 {
			return errors.New("the running gateway has no webhook; add a [[webhook]] table to the config, and run mmgate reload")
		}
		if err := printWebhookTests(cmd, results, *asJSON); err != nil {
			return err
		}
		if slices.ContainsFunc(results, func(r api.WebhookTest) bool { return r.Error != "" }) {
			return errReported
		}
		return nil
	}
	cmd := &cobra.Command{Use: "webhook", Short: "Try the webhooks"}
	cmd.AddCommand(test)
	return cmd
}

func printWebhookTests(cmd *cobra.Command, results []api.WebhookTest, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, results)
	}
	var rows [][]string
	for _, r := range results {
		rows = append(rows, []string{r.Name, cmp.Or(r.Error, "delivered")})
	}
	return display.Table(cmd.OutOrStdout(), []string{"WEBHOOK", "RESULT"}, rows)
}
