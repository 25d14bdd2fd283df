// Package panel tests the operator's web pages, over HTTP and in Chromium.
package panel

import (
	"testing"

	"mmgate/test/internal/operator"
	"mmgate/test/internal/testbed"
)

// start returns a gateway with every path and no users, and an operator who has logged in.
func start(t *testing.T) (*testbed.Bed, *operator.Operator) {
	t.Parallel()
	b := testbed.EveryPath(t, operator.Table)
	b.Start()
	return b, operator.New(t, b.Edge).LogIn("/panel/")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
