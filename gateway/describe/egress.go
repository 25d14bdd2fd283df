package describe

import (
	"strconv"
	"strings"

	"mmgate/gateway/api"
)

// egressRows gives each way out a row. The list is short, so none is left out.
func egressRows(ways []api.EgressStatus) (rows [][]string) {
	label := "ways out"
	for _, way := range ways {
		rows, label = append(rows, []string{label, describeWay(way)}), ""
	}
	return rows
}

func describeWay(way api.EgressStatus) string {
	var facts []string
	switch way.State {
	case api.EgressUp, api.EgressDown:
		facts = append(facts, way.State)
	case api.EgressPartial:
		facts = append(facts, "down for "+describeDCs(way.Down))
	}
	if len(way.InUse) > 0 {
		facts = append(facts, "in use for "+describeDCs(way.InUse))
	}
	switch way.Tag {
	case api.TagOn:
		facts = append(facts, "carries the tag")
	case api.TagOff:
		facts = append(facts, "does not carry the tag")
	}
	if len(facts) == 0 {
		return way.Name
	}
	return way.Name + ": " + strings.Join(facts, "; ")
}

func describeDCs(dcs []int) string {
	numbers := make([]string, len(dcs))
	for i, dc := range dcs {
		numbers[i] = strconv.Itoa(dc)
	}
	return "DC " + strings.Join(numbers, ", ")
}
