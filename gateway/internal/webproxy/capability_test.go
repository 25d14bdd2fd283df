package webproxy

import (
	"encoding/binary"
	"iter"
	"runtime"
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
)

// These are the protocol's own vectors.
func TestCapabilities(t *testing.T) {
	secret := mtproto.Secret{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	for path, vectors := range map[string][]string{
		"":                     {"MHLEY5PmW1GWqJkSrlmJpvJUiLhBH_QKy6yKg8a0JPk", "IpJrt3e7sKtzPyoXy6w-Zj6GGEvsvclN66JzQEfPYLA"},
		"dobry-cola-super-app": {"hHz99Xs93EN1j91G9gpNepXwGNNt5YdAFkEVk_LlqdQ", "TGUkZaevsavLbHvlNWipnRoYxgzZ51ioWvbxgGT3wHo"},
	} {
		c := newCapabilities(&Settings{Host: "proxy.example.com", Path: path})
		for _, text := range vectors {
			v, _ := parseCredential(text)
			c.Set(secret, "")
			c.Set(secret, "") // as when the user is edited
			if got, ok := c.find(&v); !ok || got != secret {
				t.Errorf("%s is not found", text)
			}
			c.Remove(secret)
			if _, ok := c.find(&v); ok {
				t.Errorf("%s is found without its user", text)
			}
		}
	}
}

func secrets(n int) iter.Seq2[mtproto.Secret, string] {
	return func(yield func(mtproto.Secret, string) bool) {
		var s mtproto.Secret
		for i := 0; i < n && yield(s, ""); i++ {
			binary.BigEndian.PutUint32(s[:], uint32(i+1))
		}
	}
}

func TestLoadReplacesAllUsers(t *testing.T) {
	c := newCapabilities(&Settings{Host: "example.org"})
	c.Load(secrets(3000))
	c.Load(secrets(2000))
	found := 0
	for secret := range secrets(3000) {
		if got, ok := c.find(&new(c.of(secret))[1]); ok && got == secret {
			found++
		}
	}
	if found != 2000 {
		t.Errorf("%d are found", found)
	}
}

func TestABootstrapTokenExpiresAndIsStillRecognised(t *testing.T) {
	st := &state{key: &hostKey{1}, capabilities: newCapabilities(&Settings{Host: "example.org"})}
	issued := time.Now()
	token := st.key.bootstrap(credential{}, mtproto.Secret{}, issued)
	if !token.fresh(issued.Add(time.Minute)) || token.fresh(issued.Add(3*time.Minute)) || !st.recognises(&token) {
		t.Error("it does not last two minutes, or is forgotten")
	}
	for i := range token {
		forged := token
		forged[i] ^= 1
		if st.recognises(&forged) {
			t.Errorf("a token with another byte %d is recognised", i)
		}
	}
}

func BenchmarkLoadAMillionUsers(b *testing.B) {
	const users = 1_000_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	c, before := newCapabilities(&Settings{Host: "example.org"}), heap()
	for b.Loop() {
		c.Load(secrets(users))
	}
	b.ReportMetric((heap()-before)/users, "B/user")
	runtime.KeepAlive(c)
}
