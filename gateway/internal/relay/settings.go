package relay

import "time"

// maxSettings bounds a loop's table. A config has a few for each listener, and reloads add more.
const maxSettings = 4096

// settings is the part of a pipe that never changes. Pipes that agree on it share one copy.
type settings struct {
	loop                   *Loop
	idle                   time.Duration
	gather, noHalfClose    bool
	upFraming, downFraming Framing // zero: no headers are added
}

// settingsFor returns the loop's shared copy of want with these framings. Either framing may be nil.
func (l *Loop) settingsFor(want settings, up, down *Framing) *settings {
	want.loop = l
	if up != nil {
		want.upFraming = *up
	}
	if down != nil {
		want.downFraming = *down
	}
	shared := l.settings[want]
	if shared == nil {
		if len(l.settings) >= maxSettings {
			clear(l.settings)
		}
		shared = new(want)
		l.settings[want] = shared
	}
	return shared
}

// framing returns how f's bytes are framed, or nil.
func (s *settings) framing(f *flow) *Framing {
	framing := &s.downFraming
	if f.up {
		framing = &s.upFraming
	}
	if *framing == (Framing{}) {
		return nil
	}
	return framing
}
