package manage

import (
	"context"
	"iter"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users"
)

// Selection is the users whom one change is for.
type Selection struct {
	Filter
	DryRun bool // count them, and change nothing
}

// ChangeSelected patches all the selected users or none. It skips those whom a file
// owns, unless it only resets quotas. An extension skips those who never expire.
func (m Users) ChangeSelected(ctx context.Context, s Selection, patch users.Patch) (api.Selected, error) {
	p := picker{Selection: s, skipFileOwned: patch.Edit != nil || patch.Extend != 0, skipNeverExpiring: patch.Extend != 0}
	return m.applyTo(ctx, &p, "users changed", func() (int, error) { return m.Directory.PatchMany(ctx, p.pick, patch) })
}

// RemoveSelected removes all the selected users or none. It skips those whom a file owns.
func (m Users) RemoveSelected(ctx context.Context, s Selection, ifMatch string) (api.Selected, error) {
	p := picker{Selection: s, skipFileOwned: true}
	return m.applyTo(ctx, &p, "users removed", func() (int, error) { return m.Directory.DeleteMany(ctx, p.pick, ifMatch) })
}

func (m Users) applyTo(ctx context.Context, p *picker, event string, change func() (int, error)) (api.Selected, error) {
	if p.DryRun {
		_, err := p.pick(m.candidates(p.Filter))
		p.result.DryRun = true
		return p.result, err
	}
	count, err := change()
	p.result.Count = count
	m.logChange(ctx, err, event, "count", count)
	return p.result, err
}

// picker chooses the users of a selection, and counts those whom it skips.
type picker struct {
	Selection
	skipFileOwned, skipNeverExpiring bool
	result                           api.Selected
}

// pick runs again when a change is retried in a fleet.
func (p *picker) pick(all iter.Seq[users.View]) (names []string, _ error) {
	p.result = api.Selected{}
	for v := range p.Apply(all, time.Now()) {
		switch {
		case p.skipFileOwned && v.Source != "":
			p.result.FileOwned++
		case p.skipNeverExpiring && v.Expires == 0:
			p.result.NeverExpire++
		default:
			names = append(names, v.Name)
		}
	}
	p.result.Count = len(names)
	return names, nil
}
