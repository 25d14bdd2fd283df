// Package events tests webhooks and the audit trail.
package events
