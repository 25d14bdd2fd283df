package users

import (
	"flag"
	"fmt"
	"runtime"
	"testing"

	"mmgate/gateway/internal/subdomain"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
)

var benchUsers = flag.Int("users", 100_000, "users in the benchmarks' store")

// filled returns a store in which each of n users has limits and has moved some bytes.
func filled(t testing.TB, n int) string {
	path := storePath(t)
	d := open(t, Options{Path: path, Offline: true})
	users := manyUsers(n)
	for i := range users {
		users[i].Quota, users[i].MaxConns, users[i].Expires = record.LimitOf(1<<36), record.LimitOf(16), 1<<33
		users[i].Domain = fmt.Sprintf("cdn-west%d.example.org", i/subdomain.Users)
	}
	_, err := d.Import(t.Context(), users, false, "")
	check(t, err)
	for _, u := range users {
		d.move(u.Name, "worker", 1000, 100_000)
	}
	d.close()
	return path
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func bytesPerUser(t testing.TB, path string) (float64, testDir) {
	before := heap()
	d := serve(t, Options{Path: path})
	return float64(heap()-before) / float64(d.Len()), d
}

func TestMemoryPerUser(t *testing.T) {
	if size, _ := bytesPerUser(t, filled(t, 2000)); size > 400 {
		t.Errorf("a user takes %.0f bytes", size)
	}
}

func BenchmarkDirectory(b *testing.B) {
	path := filled(b, *benchUsers)
	b.Run("start", func(b *testing.B) {
		for b.Loop() {
			d, err := Open(Options{Path: path})
			check(b, err)
			check(b, d.Close())
		}
	})
	listed := files.Sources{Inline: manyUsers(*benchUsers)}
	b.Run("first-start-from-a-file", func(b *testing.B) {
		for b.Loop() {
			open(b, Options{Sources: listed}).close() // which waits for the copy in the store
		}
	})
	size, d := bytesPerUser(b, path)
	added := 0
	b.Run("add", func(b *testing.B) {
		for b.Loop() {
			added++
			d.add(fmt.Sprint("new_", added), nil)
		}
		b.ReportMetric(size, "heap-B/user")
	})
	b.Run("flush-1000-users", func(b *testing.B) {
		for b.Loop() {
			for i := range 1000 {
				d.move(fmt.Sprint("user_", i*37%*benchUsers), "worker", 100, 100)
			}
			check(b, d.Flush())
		}
	})
	for _, name := range []string{"new_1", "user_1"} {
		b.Run(fmt.Sprint("meter/quota=", name == "user_1"), func(b *testing.B) {
			c := d.connect(name, home)
			defer c.Release()
			for b.Loop() {
				n, _ := c.Allow(true, 1)
				c.Spend(true, n)
			}
		})
	}
}
