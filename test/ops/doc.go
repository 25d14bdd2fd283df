// Package ops tests what an operator does to a running gateway: reloads, upgrades, stops and backups.
package ops
