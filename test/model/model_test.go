package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A quota is 0, or so large that only an import's used bytes can spend it. The exact
// edge of a quota, and the clock, are left to the model in package users.
const (
	noQuota  = -1
	bigQuota = 1_000_000_000
)

const past, future = "2001-01-01T00:00:00Z", "2101-01-01T00:00:00Z"

// settings are what an operator says about a user.
type settings struct {
	secret   string
	disabled bool
	expires  string // past, future or ""
	quota    int64
}

// account is all that is known under one name.
type account struct {
	settings // the last, if the user does not exist
	exists   bool

	used   int64 // against the quota
	moved  int64 // the part of used that is traffic since the quota was last set
	billed int64 // ever
	saved  int64 // the part of billed that is known to be on the disk
}

func (a *account) status() string {
	switch {
	case !a.exists:
		return "absent"
	case a.disabled:
		return "disabled"
	case a.expires == past:
		return "expired"
	case a.quota != noQuota && a.used >= a.quota:
		return "quota"
	}
	return "ok"
}

func (a *account) admits(secret string) bool { return a.status() == "ok" && a.secret == secret }

// create adds a user by command or import, with a fresh quota.
func (a *account) create(s settings, used int64) {
	a.settings, a.exists = s, true
	a.setUsed(used)
}

func (a *account) setUsed(used int64) { a.used, a.moved = used, 0 }

// list puts a user in a file. One who comes back with another secret is a new customer.
func (a *account) list(s settings) {
	if !a.exists && a.secret != s.secret {
		a.setUsed(0)
	}
	a.settings, a.exists = s, true
}

func (a *account) bill(bytes int64) {
	a.used += bytes
	a.moved += bytes
	a.billed += bytes
}

var (
	storeNames = []string{"ann", "Боб", "=cy"}
	fileNames  = []string{"fay", "gus"}
	allNames   = slices.Concat(storeNames, fileNames)
)

type accounts map[string]*account

func newAccounts() accounts {
	all := accounts{}
	for _, name := range allNames {
		all[name] = &account{}
	}
	return all
}

func userLine(name, status, secret string, quota, used int64) string {
	return fmt.Sprintf("%s: %s, secret %.6s, used %d of %d\n", name, status, secret, used, quota)
}

// users describes those who exist.
func (all accounts) users() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if a := all[name]; a.exists {
			text.WriteString(userLine(name, a.status(), a.secret, a.quota, a.used))
		}
	}
	return text.String()
}

// bills returns the bytes of each name that has had any.
func (all accounts) bills() map[string]int64 {
	bills := map[string]int64{}
	for name, a := range all {
		if a.billed > 0 {
			bills[name] = a.billed
		}
	}
	return bills
}
