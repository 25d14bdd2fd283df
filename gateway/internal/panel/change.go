package panel

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

const (
	namedInQuestion = 10
	kicksAtOnce     = 32 // in a fleet each waits for the other edges
)

// An action is something to do to a selection of users. Each is asked about first.
type action struct {
	Verb, Effect string
	Destructive  bool
	done         string
	apply        func(*change) (api.Selected, error)
}

var actions = map[string]action{
	"renew": {
		Verb: "Renew", done: "renewed", Effect: "The time is added to the present expiry, or counts from now if that has passed.",
		apply: func(c *change) (api.Selected, error) {
			return c.call(http.MethodPatch, map[string]any{"extend_secs": int64(c.span / time.Second), "reset_quota": c.ResetQuota})
		},
	},
	"enable": {Verb: "Enable", done: "enabled", Effect: "They can connect again, within their limits.", apply: patch("enabled", true)},
	"disable": {
		Verb: "Disable", done: "disabled", Destructive: true, apply: patch("enabled", false),
		Effect: "Their connections are cut, and they are kept out until you enable them.",
	},
	"reset": {
		Verb: "Reset the quota of", done: "given a fresh quota", Destructive: true, apply: patch("reset_quota", true),
		Effect: "What they have used no longer counts against their quota. Their history stays.",
	},
	"kick": {
		Verb: "Kick", done: "with a connection kicked", Destructive: true, apply: (*change).kick,
		Effect: "Their connections are cut. Their link goes on working, so their devices may connect again at once.",
	},
	"secret": {
		Verb: "Replace the secret of", done: "given a new secret; send them a new link", Destructive: true, apply: (*change).newSecret,
		Effect: "Their links stop working and their connections are cut. You must send them a new link.",
	},
	"remove": {
		Verb: "Remove", done: "removed", Destructive: true, apply: func(c *change) (api.Selected, error) { return c.call(http.MethodDelete, nil) },
		Effect: "Their links stop working and their connections are cut. This cannot be undone. Their usage stays in the reports.",
	},
}

func patch(name string, value bool) func(*change) (api.Selected, error) {
	return func(c *change) (api.Selected, error) { return c.call(http.MethodPatch, map[string]any{name: value}) }
}

// change is an action with its selection: the user whose page it came from, those ticked in
// a list, or all who match the list's filter.
type change struct {
	action
	r      *request
	filter url.Values // the API's
	dryRun bool
	span   time.Duration

	Action     string
	User       string
	Ticked     []string // escaped, since a browser would change the line ends in a name
	Everyone   bool
	Back       string
	Length     field
	ResetQuota bool
}

func readChange(r *request) (*change, error) {
	c := &change{r: r, Action: r.Form.Get("action"), User: r.URL.Query().Get("name"), Ticked: r.PostForm["ticked"], Everyone: r.PostForm.Has("everyone")}
	var known bool
	if c.action, known = actions[c.Action]; !known || c.Action == "secret" && c.User == "" {
		return nil, badRequest("there is no such action")
	}
	l, err := readListing(r.URL.Query())
	if err != nil {
		return nil, err
	}
	c.filter, c.Back = url.Values{}, l.Address("users")
	switch {
	case c.User != "":
		c.filter.Set("name", c.User)
		c.Back = address("user", "name", c.User)
	case c.Everyone:
		c.filter = l.filter()
	default:
		for _, escaped := range c.Ticked {
			name, err := url.QueryUnescape(escaped)
			if err != nil {
				return nil, badRequest("the form cannot be read: %v", err)
			}
			c.filter.Add("name", name)
		}
	}
	return c, nil
}

// changeUsers asks, and makes the change once the answer has come.
func changeUsers(r *request) error {
	c, err := readChange(r)
	if err != nil {
		return err
	}
	if len(c.filter) == 0 && !c.Everyone {
		r.notify("warn", "Tick the users first.")
		return r.redirect(c.Back)
	}
	confirmed := r.PostForm.Has("confirmed")
	c.readRenewal(confirmed)
	if !confirmed || c.Length.Error != "" {
		return c.ask()
	}
	if c.Everyone && c.Action != "kick" { // a filter may match others by now
		n, err := c.count()
		if err != nil {
			return err
		}
		if strconv.Itoa(n.Count) != r.PostForm.Get("count") {
			r.notify("warn", "The number of users who match is different now, so nothing was changed. Look again.")
			return c.ask()
		}
	}
	r.idempotencyKey = r.PostForm.Get("confirmed") // so that a form which is sent twice renews once
	n, err := c.apply(c)
	r.idempotencyKey = ""
	if err != nil {
		r.notify("bad", err.Error())
		return c.ask()
	}
	done, skipped := describeCount(n, c.done)
	r.notify("ok", done+".")
	r.warn(skipped)
	if c.Action == "remove" && c.User != "" {
		return r.redirect(address("users"))
	}
	return r.redirect(c.Back)
}

func describeCount(n api.Selected, done string) (covered string, skipped []string) {
	lines := strings.Split(strings.TrimSpace(describe.Selected(n, done)), "\n")
	return lines[0], lines[1:]
}

func (c *change) readRenewal(confirmed bool) {
	c.Length = field{Name: "length", Label: "Extend by", Hint: "Such as 30d, 2w, 3mo or 1y", Value: "30d"}
	c.span, c.ResetQuota = 30*api.Day, true
	if !confirmed || c.Action != "renew" {
		return
	}
	c.Length.Value, c.ResetQuota = c.r.PostForm.Get("length"), c.r.PostForm.Has("reset")
	if span, err := api.ParseSpan(c.Length.Value); err != nil {
		c.Length.Error, c.Length.Focus = err.Error(), true
	} else {
		c.span = span
	}
}

func (c *change) count() (api.Selected, error) {
	dry := *c
	dry.dryRun = true
	return dry.apply(&dry)
}

func (c *change) ask() error {
	n, err := c.count()
	if err != nil {
		return err
	}
	some, matching, err := c.list(url.Values{"limit": {strconv.Itoa(namedInQuestion)}})
	if err != nil {
		return err
	}
	status := http.StatusOK
	if c.r.PostForm.Has("confirmed") {
		status = http.StatusConflict
	}
	_, skipped := describeCount(n, c.done)
	return c.r.render(status, "confirm", "Confirm", map[string]any{
		"Change": c, "Address": c.r.URL.RequestURI(), "Key": rand.Text(), "Count": n.Count, "Skipped": skipped,
		"Some": some, "Matching": matching, "More": matching - len(some), "Button": strings.TrimSuffix(c.Verb, " of"),
	})
}

// list returns the selected users who also meet more, and how many they are.
func (c *change) list(more url.Values) ([]api.UserRow, int, error) {
	maps.Copy(more, c.filter)
	answer, err := api.CallEnvelope[[]api.UserRow](c.r.Context(), c.r.api, http.MethodGet, "/v1/selection?"+more.Encode(), nil)
	return answer.Data, *cmp.Or(answer.Total, new(0)), err
}

func (c *change) call(method string, body any) (api.Selected, error) {
	query := url.Values{"dry_run": {strconv.FormatBool(c.dryRun)}, "all": {strconv.FormatBool(len(c.filter) == 0)}}
	maps.Copy(query, c.filter)
	return api.Call[api.Selected](c.r.Context(), c.r.api, method, "/v1/selection?"+query.Encode(), body)
}

// kick counts all the selected users in a dry run, since those who are online change by the second.
func (c *change) kick() (api.Selected, error) {
	if c.dryRun {
		_, matching, err := c.list(url.Values{"limit": {"1"}})
		return api.Selected{Count: matching, DryRun: true}, err
	}
	online, _, err := c.list(url.Values{"online": {"true"}})
	if err != nil {
		return api.Selected{}, err
	}
	var kicked atomic.Int64
	var kicks errgroup.Group
	kicks.SetLimit(kicksAtOnce)
	for _, u := range online {
		kicks.Go(func() error {
			_, err := api.Call[api.Kicked](c.r.Context(), c.r.api, http.MethodPost, userPath(u.Name, "kick"), nil)
			if err == nil {
				kicked.Add(1)
			} else if statusOf(err) == http.StatusNotFound { // removed meanwhile
				return nil
			}
			return err
		})
	}
	err = kicks.Wait()
	return api.Selected{Count: int(kicked.Load())}, err
}

func (c *change) newSecret() (api.Selected, error) {
	if c.dryRun { // it is refused for the same users as any other edit
		return patch("enabled", true)(c)
	}
	_, err := api.Call[api.Credentials](c.r.Context(), c.r.api, http.MethodPost, userPath(c.User, "rotate-secret"), nil)
	return api.Selected{Count: 1}, err
}
