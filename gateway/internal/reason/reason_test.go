package reason

import "testing"

func TestEveryReasonHasItsOwnLabelAndAnExplanation(t *testing.T) {
	seen := map[string]bool{"": true}
	for r := range Count {
		if seen[r.String()] || r.Explain() == "" {
			t.Errorf("reason %d has label %q and text %q", r, r, r.Explain())
		}
		seen[r.String()] = true
	}
}
