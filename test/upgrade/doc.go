// Package upgrade tests that an upgrade carries the open connections over, and what becomes of
// them when it cannot or when either process dies.
package upgrade
