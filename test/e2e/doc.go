// Package e2e tests the mmgate binary as a Telegram proxy, from the outside:
// clients on one host, the gateway and its destinations on another.
package e2e
