//go:build !race

package resolver

const race = false
