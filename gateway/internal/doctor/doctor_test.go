package doctor

import (
	"context"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/internal/mtproto"
)

func TestRunOutlivesAStuckCheckAndABug(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	found := runChecks(ctx,
		check{"stuck", func(context.Context) []Finding { <-t.Context().Done(); return nil }},
		check{"bug", func(context.Context) []Finding {
			return each(t.Context(), []int{1}, func(context.Context, int) []Finding { panic("oops") })
		}},
		check{"sound", func(context.Context) []Finding { return []Finding{OK.say("fine")} }},
	)
	want := []string{"stuck fail the check did not end", "bug fail a bug ended the check: oops", "sound ok fine"}
	if !slices.EqualFunc(found, want, func(f Finding, start string) bool {
		return strings.HasPrefix(f.Check+" "+string(f.Status)+" "+f.Detail, start)
	}) {
		t.Errorf("got %+v", found)
	}
}

// script answers with fixed bytes, whatever it is sent.
type script struct{ *strings.Reader }

func (script) Write(b []byte) (int, error) { return len(b), nil }

// The answer would have to hold a fresh nonce under a fresh key, so none that is fixed may pass.
func FuzzAnswer(f *testing.F) {
	f.Add("HTTP/1.0 400 Bad Request\r\n\r\n", uint8(1))
	f.Add("\x16\x03\x03\x00\x01x\x14\x03\x03\x00\x01\x01\x17\x03\x03\x00\x00", uint8(2))
	f.Add("", uint8(0))
	f.Fuzz(func(t *testing.T, answer string, mode uint8) {
		c := dcClient{dc: 2, mode: mtproto.Classic << (mode % 3), secret: new(mtproto.NewSecret())}
		if _, err := c.ask(script{strings.NewReader(answer)}); err == nil {
			t.Error("it was taken for Telegram's")
		}
	})
}
