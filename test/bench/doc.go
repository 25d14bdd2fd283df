// Package bench measures mmgate beside its peers, and holds the results against
// the project's targets. Run it with make bench; docs/performance.md has the
// method, and docs/development.md the settings.
//
// The proxy is pinned to one core, and the clients and backends to another.
// Each contender has a network namespace of its own with no uplink. Contenders
// take turns within each round, so a slow period of the machine hits them alike.
// Every byte that comes back is checked, except by the readers of bulk downloads.
package bench
