package config

import (
	"slices"

	"mmgate/gateway/internal/webhook"
)

const maxWebhooks = 8

func readWebhooks(list value) (all []webhook.Endpoint) {
	for _, item := range list.atMost(maxWebhooks) {
		t := item.table()
		e := readWebhook(t)
		if e.URL == nil {
			continue
		}
		if slices.ContainsFunc(all, func(other webhook.Endpoint) bool { return other.URL.String() == e.URL.String() }) {
			t.peek("url").fail("another webhook has this url; keep one, with the events of both")
		}
		if e.Exposed() {
			t.peek("url").warn("sends users' names unencrypted; use https:// unless the way there is private")
		}
		all = append(all, e)
	}
	return all
}

func readWebhook(t *table) (e webhook.Endpoint) {
	read(t.get("url"), &e.URL, text(webhook.ParseURL))
	if !t.has("url") {
		t.peek("url").fail(`is missing; add url = "https://bot.example.org/events"`)
	}
	read(t.get("secret"), &e.Key, text(webhook.ParseSecret))
	if !t.has("secret") {
		t.peek("secret").fail("is missing; %s", webhook.HowToMakeASecret)
	}
	events := t.get("events")
	if t.has("events") && len(events.items()) == 0 {
		events.fail("is empty, so nothing would be sent; leave it out for all events")
	}
	for _, types := range readList(events, text(webhook.ParseEvents)) {
		e.Events = append(e.Events, types...)
	}
	return e
}
