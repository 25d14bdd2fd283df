package api

import "time"

// The types of events that webhooks get.
const (
	EventQuotaLow   = "user.quota_low"
	EventQuotaSpent = "user.quota_spent"
	EventExpiring   = "user.expiring"
	EventExpired    = "user.expired"
	EventLinkShared = "user.link_shared"

	EventBackendDown        = "backend.down"
	EventBackendUp          = "backend.up"
	EventEgressDown         = "egress.down"
	EventEgressUp           = "egress.up"
	EventTagOff             = "tag.off"
	EventTagOn              = "tag.on"
	EventBlockStarted       = "block.started"
	EventBlockEnded         = "block.ended"
	EventStoreFailing       = "store.failing"
	EventStoreOK            = "store.ok"
	EventCertificateFailing = "certificate.failing"
	EventCertificateOK      = "certificate.ok"

	EventTest = "test" // passes every filter
)

// Event is the body of a webhook's request. Its id is in the header webhook-id.
type Event[T any] struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Edge      string    `json:"edge,omitempty"` // the sender's name in a fleet
	Data      T         `json:"data"`
}

// UserEvent is the data of the events about a user.
type UserEvent struct {
	Name     string     `json:"username"`
	Used     int64      `json:"used_bytes"`
	Quota    *int64     `json:"data_quota_bytes"`
	Expires  *time.Time `json:"expiration_rfc3339"`
	Networks int        `json:"networks,omitzero"` // in the last day; only for EventLinkShared
}

// PartEvent is the data of the events about a backend, a way out, the tag, the store or a certificate.
// That of a block is a Block.
type PartEvent struct {
	Name  string `json:"name,omitempty"` // a backend's address, a way's name or a certificate's ID
	Pool  string `json:"pool,omitempty"`
	DCs   []int  `json:"dcs,omitempty"` // that a way does not reach, or that lack the tag
	Error string `json:"error,omitempty"`
}

// WebhookStatus is how one webhook's deliveries fare.
type WebhookStatus struct {
	Name      string     `json:"name"` // its place in the config and its host, as in "1 (bot.example.org)"
	Queued    int        `json:"queued"`
	Delivered int64      `json:"delivered"`
	Lost      int64      `json:"lost"` // to a full queue, or given up
	LastLost  *time.Time `json:"last_lost"`
	Error     string     `json:"error,omitempty"` // why the latest attempt failed
}

// WebhookTestPath is behind `mmgate webhook test`, on the admin socket alone. It answers with a WebhookTest for each webhook.
const WebhookTestPath = "/v1/webhooks/test"

// WebhookTest is the outcome of a test event.
type WebhookTest struct {
	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
}
