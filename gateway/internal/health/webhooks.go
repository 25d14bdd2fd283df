package health

import (
	"fmt"
	"time"

	"mmgate/gateway/api"
)

// webhookProblems names a loss for a day, so that it is seen even if the receiver has come back.
func (f *Facts) webhookProblems(now time.Time) (problems []api.Problem) {
	for _, w := range f.Webhooks {
		if w.Error != "" {
			problems = append(problems, api.Problem{
				Kind: "webhook", Message: fmt.Sprintf("webhook %s fails: %s (events waiting: %d)", w.Name, w.Error, w.Queued),
				Fix: "start the receiver, or correct the url or the secret and run mmgate reload; mmgate webhook test tries it at once",
			})
		}
		if w.LastLost != nil && now.Sub(*w.LastLost) < api.Day {
			problems = append(problems, api.Problem{
				Kind: "webhook_lost", Message: fmt.Sprintf("webhook %s has lost events (%d in all, the last at %s)", w.Name, w.Lost, w.LastLost.Format(time.RFC3339)),
				Fix: "keep the receiver up and quick, and let it read what it has missed from GET /v1/users",
			})
		}
	}
	return problems
}
