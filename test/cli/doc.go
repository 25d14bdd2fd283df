// Package cli tests the commands that manage and watch a gateway, as an operator runs them.
package cli
