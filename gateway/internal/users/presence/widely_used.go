package presence

import (
	"context"
	"time"

	"mmgate/gateway/internal/users/store"
)

// WidelyUsed returns, by SecretTag, the counts of the secrets that have come from at least so many networks in the last day.
func WidelyUsed(ctx context.Context, s *store.Store, networks int, now time.Time) (map[int64]int, error) {
	hour := HourOf(now)
	rows, err := s.LongNetworks(ctx, int64(hour-Day), networks*entryLen)
	counts := map[int64]int{}
	for tag, seen := range rows {
		if n := DecodeSeen(seen, hour).Count(hour).Day; n >= networks {
			counts[tag] = n
		}
	}
	return counts, err
}
