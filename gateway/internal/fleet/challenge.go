package fleet

import (
	"context"
	"time"
)

// deleteIfEqual spares a challenge that another edge has put since ours expired.
const deleteIfEqual = `if redis.call("GET", KEYS[1]) == ARGV[1] then redis.call("DEL", KEYS[1]) end return 0`

func (f *Fleet) challengeKey(name string) string { return f.key("acme:" + name) }

// PutChallenge shares an ACME challenge for a domain name. It returns false while another is open.
func (f *Fleet) PutChallenge(ctx context.Context, name string, challenge []byte, life time.Duration) (bool, error) {
	return f.client.SetNX(ctx, f.challengeKey(name), challenge, life).Result()
}

// Challenge returns the open challenge for a name, or an error if there is none.
func (f *Fleet) Challenge(ctx context.Context, name string) ([]byte, error) {
	return f.client.Get(ctx, f.challengeKey(name)).Bytes()
}

// DeleteChallenge deletes a name's challenge if it is still this one.
func (f *Fleet) DeleteChallenge(ctx context.Context, name string, challenge []byte) error {
	return f.client.Eval(ctx, deleteIfEqual, []string{f.challengeKey(name)}, challenge).Err()
}
