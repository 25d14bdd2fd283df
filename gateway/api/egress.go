package api

// The states of a way out.
const (
	EgressUnknown = "unknown" // it has not been probed yet, or is the only way and so never is
	EgressUp      = "up"
	EgressPartial = "partial" // some DCs answer through it
	EgressDown    = "down"
)

// EgressStatus is one way out to Telegram.
type EgressStatus struct {
	Name  string `json:"name"` // such as "direct" or "device wg0"; never a SOCKS5 login
	State string `json:"state"`
	Error string `json:"error,omitempty"` // why the first of Down does not answer

	Up    []int `json:"dcs_up"`
	Down  []int `json:"dcs_down"`
	InUse []int `json:"dcs_in_use"` // whose new clients take this way

	// Tag is TagOn if the way has links, TagOff if it has failed to open one, and otherwise TagUnused.
	Tag      string `json:"tag"`
	TagError string `json:"tag_error,omitempty"`
}
