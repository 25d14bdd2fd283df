package resolver

import (
	"bytes"
	"fmt"
	"testing"
	"time"
)

// BenchmarkScale shows what grows with the number of users. Every user has come from a prefix of its own.
func BenchmarkScale(b *testing.B) {
	for _, users := range []int{1, 2500, 25_000, 1_000_000} {
		b.Run(fmt.Sprint(users), func(b *testing.B) {
			r := newResolver(b, Options{}, users)
			for i := range users {
				r.Remember(inPrefix(i), secret(i))
			}
			b.Run("returning", func(b *testing.B) { benchReturning(b, r, users) })
			b.Run("stranger-obfuscated2", func(b *testing.B) { benchStranger(b, r, handshake(Opening, secret(-1), home)) })
			b.Run("stranger-hello1800", func(b *testing.B) { benchStranger(b, r, Handshake{Hello, hello(secret(-1), 1800), home}) })
			b.Run("add-and-remove", func(b *testing.B) {
				for b.Loop() {
					r.Set(secret(-2), "")
					r.Remove(secret(-2))
				}
			})
			b.Run("restart", func(b *testing.B) { benchRestart(b, r, users) })
		})
	}
}

// BenchmarkDomains shows what a new address and a start cost when users share domains, 60 to each.
func BenchmarkDomains(b *testing.B) {
	for _, users := range []int{60, 1_000_000} {
		b.Run(fmt.Sprint(users), func(b *testing.B) {
			before := heapInUse()
			r := newResolver(b, Options{}, 0)
			b.Run("load", func(b *testing.B) {
				for b.Loop() {
					r.Load(withoutDomains(nil))
					r.Load(withDomains(users))
				}
				b.ReportMetric(float64(heapInUse()-before)/1e6, "MB")
			})
			r.Load(withDomains(users))
			clients := make([]Handshake, 4096)
			for i := range clients {
				user := i * 241 % users
				clients[i] = namedHello(secret(user), domainOf(user), inPrefix(i))
			}
			b.Run("new-address", func(b *testing.B) {
				s := r.NewSearcher()
				for i := 0; b.Loop(); i++ {
					if res := s.Try(clients[i%len(clients)]); res.Verdict != Found {
						b.Fatalf("verdict %d", res.Verdict)
					}
				}
			})
			b.Run("all-domains", func(b *testing.B) { benchStranger(b, r, namedHello(secret(-1), "example.org", home)) })
		})
	}
}

func benchReturning(b *testing.B, r *Resolver, users int) {
	clients := make([]Handshake, 4096)
	for i := range clients {
		user := users - 1 - i%users
		clients[i] = Handshake{Hello, hello(secret(user), 1800), inPrefix(user)}
	}
	s, tried := r.NewSearcher(), 0
	for i := 0; b.Loop(); i++ {
		h := clients[i%len(clients)]
		res := s.Try(h)
		if tried += res.Tried; res.Verdict != Found {
			b.Fatalf("verdict %d", res.Verdict)
		}
		r.Remember(h.From, res.Secret)
	}
	b.ReportMetric(float64(tried)/float64(b.N), "tries/op")
}

func benchStranger(b *testing.B, r *Resolver, h Handshake) {
	for b.Loop() {
		if res := r.Find(b.Context(), h); res.Verdict != Stranger {
			b.Fatalf("verdict %d", res.Verdict)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*r.Stats().Secrets), "ns/user")
}

// benchRestart builds a second resolver from the first one's users and hints.
func benchRestart(b *testing.B, r *Resolver, users int) {
	var snapshot bytes.Buffer
	if _, err := r.WriteTo(&snapshot); err != nil {
		b.Fatal(err)
	}
	var took time.Duration
	for b.Loop() {
		before, began := heapInUse(), time.Now()
		next, err := New(Options{})
		if err != nil {
			b.Fatal(err)
		}
		next.Load(withoutDomains(secrets(users)))
		if _, err := next.ReadFrom(bytes.NewReader(snapshot.Bytes())); err != nil {
			b.Fatal(err)
		}
		took += time.Since(began)
		b.ReportMetric(float64(heapInUse()-before)/1e6, "MB")
		next.Close()
	}
	b.ReportMetric(float64(took)/float64(b.N), "ns/op")
}
