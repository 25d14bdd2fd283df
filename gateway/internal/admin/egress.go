package admin

import (
	"mmgate/gateway/api"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
)

// EgressStatus describes each way out, with the state of the tag on it.
func EgressStatus(ways []egress.Status, tag middle.Status) []api.EgressStatus {
	all := []api.EgressStatus{}
	for _, w := range ways {
		s := api.EgressStatus{
			Name: w.Way.String(), State: egressState(w), Tag: api.TagUnused,
			Up: append([]int{}, w.Up...), Down: append([]int{}, w.Down...), InUse: append([]int{}, w.InUse...),
		}
		if w.Err != nil {
			s.Error = w.Err.Error()
		}
		switch links := tag.Ways[s.Name]; {
		case links.Links > 0:
			s.Tag = api.TagOn
		case links.Fault != nil:
			s.Tag, s.TagError = api.TagOff, links.Fault.Error()
		}
		all = append(all, s)
	}
	return all
}

func egressState(w egress.Status) string {
	switch up, down := len(w.Up) > 0, len(w.Down) > 0; {
	case up && down:
		return api.EgressPartial
	case up:
		return api.EgressUp
	case down:
		return api.EgressDown
	}
	return api.EgressUnknown
}
