package reason

import "testing"

func TestEveryReasonHasItsOwnLabelAndAnExplanation(t *testing.T) {
	seen := map[string]bool{"": true}
	for _, r := range append(All(), None) {
		if r >= Max || seen[r.String()] || r.Explain() == "" {
			t.Errorf("reason %d has label %q and text %q", r, r, r.Explain())
		}
		seen[r.String()] = true
	}
}
