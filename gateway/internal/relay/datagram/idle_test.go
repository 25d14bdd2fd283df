package datagram

import (
	"testing"
	"time"
)

func TestIdleOriginsAreBoundedInTimeAndNumber(t *testing.T) {
	var m idleOrigins
	now, origin := time.Now(), Origin{Form: 1}
	m.put(1, origin, now)
	m.put(2, origin, now)
	if now = now.Add(rememberFor + time.Second); m.take(1, now) != origin || m.take(1, now) == origin {
		t.Error("an origin is not given exactly once")
	}
	if now = now.Add(rememberFor + time.Second); m.take(2, now) == origin {
		t.Error("an origin is never forgotten")
	}
	for k := range key(10 * maxGeneration) {
		m.put(k, origin, now)
	}
	if n := len(m.newer) + len(m.older); n > 2*maxGeneration || m.take(9*maxGeneration, now) != origin {
		t.Errorf("%d origins are held, or a recent one is not", n)
	}
}
