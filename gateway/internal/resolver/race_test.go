//go:build race

package resolver

const race = true
