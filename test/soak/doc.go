// Package soak runs mixed clients, whose every byte is checked, while things break around the
// gateway. MMGATE_SOAK sets for how long; without it each fault happens twice.
package soak
