// Package telemt gives the gateway's state in the shapes of telemt's status routes, for the bots and
// panels that poll them. A field for which the gateway has no true value is left out.
//
// telemt says "ME" for Telegram's middle proxies, "writer" for a link to one, and "upstream" for a way to Telegram.
package telemt

import "time"

// Object is the data of an answer, or a part of it.
type Object = map[string]any

// stamped adds the time that telemt puts into most answers.
func stamped(o Object) Object {
	o["generated_at_epoch_secs"] = time.Now().Unix()
	return o
}

// Available wraps the data of a route that telemt may have turned off.
func Available(data Object) Object { return stamped(Object{"enabled": true, "data": data}) }

// sourceUnavailable is telemt's reason for having no data.
const sourceUnavailable = "source_unavailable"

// Unavailable is the answer of such a route that has no data.
func Unavailable() Object {
	return stamped(Object{"enabled": false, "reason": sourceUnavailable, "data": nil})
}
