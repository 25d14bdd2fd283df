// Package doctor tests mmgate doctor from outside: each test breaks one thing,
// and looks for the finding and its fix.
package doctor
