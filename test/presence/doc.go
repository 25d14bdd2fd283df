// Package presence tests from outside who keeps a place under a user's limits:
// phones that change network, half-closed connections, and users behind a balancer.
package presence
