// Package api holds the JSON shapes of the gateway's HTTP API, and a client for it. The running
// gateway serves the API's description at /v1/openapi.yaml.
package api

// Envelope wraps every JSON answer.
type Envelope[T any] struct {
	OK       bool     `json:"ok"`
	Data     T        `json:"data"`
	Revision string   `json:"revision"`
	Total    *int     `json:"total,omitempty"` // how many users match, of whom Data may be one page
	Warnings []string `json:"warnings,omitempty"`
	Error    *Error   `json:"error,omitempty"`
}

// Error is why a request was refused.
type Error struct {
	Status  int    `json:"-"` // HTTP's
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// NoSuchRoute begins the message for a path that the gateway does not serve, in every release.
const NoSuchRoute = "there is no such route"

// MaxImport is the size of the largest file that /v1/import takes.
const MaxImport = 64 << 20
