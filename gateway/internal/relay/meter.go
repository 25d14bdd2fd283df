package relay

import "time"

// Meter rations and counts the bytes that cross the client's socket. Up is from the client.
type Meter interface {
	// Allow says how many of want bytes may move now. If none, the caller asks again after wait.
	// It reserves them: Spend follows at once with what really moved, even if that is nothing.
	Allow(up bool, want int) (n int, wait time.Duration)
	Spend(up bool, n int)
}

// BillingMeter is a Meter that can put off counting bytes until they have left the gateway.
type BillingMeter interface {
	Meter
	// Hold follows Allow in place of Spend. The bytes use up the ration, and are not counted yet.
	Hold(up bool, n int)
	// Bill counts n of the held bytes. Those that never leave are never billed.
	Bill(up bool, n int)
}

// unmetered allows everything and counts nothing.
type unmetered struct{}

func (unmetered) Allow(_ bool, want int) (int, time.Duration) { return want, 0 }
func (unmetered) Spend(bool, int)                             {}
func (unmetered) Hold(bool, int)                              {}
func (unmetered) Bill(bool, int)                              {}
