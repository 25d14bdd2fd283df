package describe

import (
	"fmt"
	"slices"
	"strconv"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

// State says what keeps a user with that status out, or "ok".
func State(status string) string {
	if status == "quota" {
		return "the quota is spent"
	}
	return status
}

// NoRefusals says what it means that a user has no refusals, if anything. linkInDoubt is true
// if the next step is to compare the customer's link with ours.
func NoRefusals(why api.Why) (text string, linkInDoubt bool) {
	const none = "No connection of this user has been refused."
	switch u := why.User; {
	case len(why.Refusals) > 0, len(why.Problems) > 0: // the cause is known
		return "", false
	case u.Conns == 0 && u.Status == "ok":
		return none + " A link with a wrong secret cannot be\ntold from a stranger, and a blocked address leaves no trace", true
	}
	return none, false
}

// OutOf writes a count, and its limit if there is one.
func OutOf(n int, limit *int64, between string) string {
	if limit == nil {
		return strconv.Itoa(n)
	}
	return fmt.Sprint(n, between, *limit)
}

// UserRows returns a user's settings and usage as rows of a name and a value.
func UserRows(u api.User) [][]string {
	expires, used := "never", units.Size(u.Used)+", no quota"
	if u.Expires != nil {
		expires = units.Moment(*u.Expires) + u.Expires.Local().Format(" MST")
	}
	if u.Quota != nil {
		used = units.Size(u.Used) + " of " + units.Size(*u.Quota)
	}
	if u.QuotaPeriod != "never" {
		used += ", reset " + u.QuotaPeriod
	}
	addrs := OutOf(u.AddrCount, u.MaxAddrs, " of ")
	if len(u.Addrs) > 0 {
		addrs += " " + fmt.Sprint(u.Addrs)
	}
	rows := [][]string{
		{"source", u.Source}, {"expires", expires}, {"used", used},
		{"connections", OutOf(u.Conns, u.MaxConns, " of ")}, {"addresses", addrs},
	}
	if u.RateUp != nil {
		rows = append(rows, []string{"rate up", units.Rate(float64(*u.RateUp))})
	}
	if u.RateDown != nil {
		rows = append(rows, []string{"rate down", units.Rate(float64(*u.RateDown))})
	}
	if u.AdTag != nil {
		rows = append(rows, []string{"ad tag", *u.AdTag})
	}
	if u.Domain != nil {
		rows = append(rows, []string{"domain", *u.Domain})
	}
	if u.Note != "" {
		rows = append(rows, []string{"note", u.Note})
	}
	return rows
}

// Networks says from how many networks a link has been used.
func Networks(n api.Networks) string {
	count := func(networks int) string {
		if networks >= n.Max {
			return strconv.Itoa(n.Max) + " or more"
		}
		return strconv.Itoa(networks)
	}
	return fmt.Sprintf("%s in the last day, %s in the last week", count(n.Day), count(n.Week))
}

// Links lists a user's links to one gateway, the best disguise first.
func Links(l api.Links) []string { return slices.Concat(l.TLS, l.Web, l.Secure, l.Classic) }

// Selected has a line for those whom a change has covered, and one for each kind that it skips. done is such as "removed".
func Selected(n api.Selected, done string) string {
	if n.DryRun {
		done = "would be " + done
	}
	text := fmt.Sprintf("%s %s\n", units.Count(n.Count, "user"), done)
	if n.NeverExpire > 0 {
		text += fmt.Sprintf("%s skipped: no expiry to extend\n", units.Count(n.NeverExpire, "user"))
	}
	if n.FileOwned > 0 {
		text += fmt.Sprintf("%s skipped: listed in a file; change them there, or run mmgate user adopt\n", units.Count(n.FileOwned, "user"))
	}
	return text
}

// Import counts what an import did.
func Import(n api.ImportResult) string {
	text := fmt.Sprintf("%d added, %d updated, %d unchanged", n.Added, n.Updated, n.Unchanged)
	if n.NewSecrets > 0 {
		text += fmt.Sprintf("; %d with a new secret, since the file gives none", n.NewSecrets)
	}
	return text
}
