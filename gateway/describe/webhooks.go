package describe

import (
	"fmt"

	"mmgate/gateway/api"
)

func webhookRows(all []api.WebhookStatus) (rows [][]string) {
	label := "webhooks"
	for _, w := range all {
		text := fmt.Sprintf("%s: %d delivered, %d waiting, %d lost", w.Name, w.Delivered, w.Queued, w.Lost)
		rows, label = append(rows, []string{label, text}), ""
	}
	return rows
}
