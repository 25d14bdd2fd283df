package telemt

import (
	"fmt"
	"slices"

	"mmgate/gateway/api"
)

// eventTypes are telemt's names for what can happen to a user.
var eventTypes = map[string]string{
	api.UserAdded: "api.user.create.ok", api.UserChanged: "api.user.patch.ok", api.UserAdopted: "api.user.patch.ok", api.UserRemoved: "api.user.delete.ok",
}

// Events answers /v1/runtime/events/recent from a page of the audit trail, with the oldest first.
func Events(trail api.Audit) Object {
	events := []Object{}
	for _, e := range slices.Backward(trail.Entries) {
		who := "username=" + e.Name
		if e.Name == "" {
			who = fmt.Sprint("users=", e.Count)
		}
		events = append(events, Object{"seq": e.ID, "ts_epoch_secs": e.Time.Unix(), "event_type": eventTypes[e.Action], "context": who + " via=" + e.Via})
	}
	return Available(Object{"events": events})
}
