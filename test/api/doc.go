// Package api tests the HTTP API, the metrics, the verify service and users' limits from outside.
package api
