// Package ops tests what an operator does to a running gateway: reloads, stops and backups, and what systemd hears.
package ops
