// Package model runs the binary through random sequences of an operator's day and its
// accidents, and compares it after each step with a plain model of docs/invariants.md.
package model
