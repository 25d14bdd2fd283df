// Package describe puts the API's answers into words and tables, so that the commands and the panel say the same.
//
// Like package ops, it is outside gateway/internal only so that cmd/mmgate can import it.
package describe

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

// StatusRows returns a gateway's state as rows of a name and a value. A row with no name goes on from the one above.
func StatusRows(s api.Status) [][]string {
	state, store := "serving", "ok"
	if !s.Serving {
		state = "not serving"
	}
	if !s.StoreOK {
		store = "failing"
	}
	var listeners, pools []string
	for _, l := range s.Listeners {
		listeners = append(listeners, fmt.Sprintf("%s (%s)", l.Addr, l.Protocol))
	}
	for _, p := range s.Pools {
		pools = append(pools, describePool(p))
	}
	rows := slices.Concat(
		[][]string{
			{"state", state},
			{"process", fmt.Sprintf("%d, mmgate %s, up %v", s.Pid, s.Version, time.Since(s.Started).Round(time.Second))},
		},
		listRows("listening", listeners),
		[][]string{{"clients", fmt.Sprintf("%s; %d of %s online", units.Count(s.Conns, "connection"), s.Online, units.Count(s.Users, "user"))}},
		listRows("backends", pools),
		[][]string{{"store", store}, {"fleet", describeFleet(s.Fleet)}},
	)
	if len(s.Certificates) > 0 {
		rows = append(rows, listRows("certificates", describeCertificates(s.Certificates))...)
	}
	rows = append(rows, egressRows(s.Egress)...)
	rows = append(rows, webhookRows(s.Webhooks)...)
	if s.Address != nil {
		rows = append(rows, []string{"ad tag", s.Tag.State}, []string{"address", describeAddress(*s.Address)}, []string{"clock", describeClock(s.ClockAhead)})
	}
	return rows
}

// listRows gives each item a row, and leaves out those that would not fit on one screen.
func listRows(label string, items []string) (rows [][]string) {
	const most = 5
	switch {
	case len(items) == 0:
		items = []string{"none"}
	case len(items) > most:
		items = append(items[:most-1:most-1], fmt.Sprintf("and %d more, which mmgate status --json lists", len(items)-most+1))
	}
	for _, item := range items {
		rows, label = append(rows, []string{label, item}), ""
	}
	return rows
}

func describePool(p api.PoolStatus) string {
	text := fmt.Sprintf("%s: %d of %d up", p.Name, p.Up, p.Up+p.Down+p.Drained)
	if p.Drained > 0 {
		text += fmt.Sprintf(", %d drained", p.Drained)
	}
	return text
}

func describeCertificates(all []api.CertificateStatus) (lines []string) {
	for _, c := range all {
		name, expiry := c.ID, "none yet"
		if len(c.Names) > 0 {
			name = c.Names[0]
		}
		if c.Expires != nil {
			expiry = "until " + c.Expires.Format(time.DateOnly)
		}
		lines = append(lines, name+": "+expiry)
	}
	return lines
}

func describeFleet(f *api.FleetStatus) string {
	switch {
	case f == nil:
		return "none"
	case f.Error != "":
		return "edge " + f.Edge + ", out of touch"
	}
	return fmt.Sprintf("edge %s, %s alive", f.Edge, units.Count(f.Alive, "gateway"))
}

func describeAddress(a api.AddressStatus) string {
	address := net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
	switch a.Source {
	case api.AddressUnknown:
		return "unknown"
	case api.AddressLearnt:
		return address + ", learnt by STUN"
	case api.AddressInterface:
		return address + ", this host's own"
	}
	return address + ", from the config"
}

func describeClock(aheadSecs int64) string {
	if aheadSecs == 0 {
		return "no sign of an error"
	}
	return api.DescribeSkew(time.Duration(aheadSecs)*time.Second) + " the clients'"
}
