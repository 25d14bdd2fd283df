package testbed

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// HostileNames must stay text wherever they are shown.
var HostileNames = []string{
	"Иван Петров", `say "hi" \ 'there'`, "two\nlines", "\x1b[2J\x1b]0;owned\a", "=cmd|' /C calc'!A0", "a,b;c\td",
	"..", "/", "a/b?c#d%41", "\u202egnp.exe", "\u009b31m", "--help", "<script>", "名前",
}

// Call makes an API request that must succeed, and returns the answer.
func (b *Bed) Call(method, path, body string) string {
	b.T.Helper()
	status, answer := b.API(method, path, body)
	if status >= http.StatusMultipleChoices {
		b.T.Fatalf("%s %s: %d %s", method, path, status, answer)
	}
	return answer
}

// AddUser makes a user who has mt.Secret(name). members are more JSON members, or "".
func (b *Bed) AddUser(name, members string) mt.Options {
	b.T.Helper()
	if members != "" {
		members = ", " + members
	}
	b.Call(http.MethodPost, "/v1/users", fmt.Sprintf(`{"username": %q, "secret": %q%s}`, name, mt.Secret(name), members))
	return mt.Options{Secret: mt.Secret(name)}
}

// User returns what the API says of a user, which is the zero value if there is none.
func (b *Bed) User(name string) api.User {
	b.T.Helper()
	user, _ := Get[api.User](b, api.Path("/v1/users", name))
	return user
}

// Get returns the data of an API answer, or false if the request was refused.
func Get[T any](b *Bed, path string) (data T, ok bool) {
	b.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	data, err := api.Get[T](ctx, b.Admin(), path)
	if _, refused := errors.AsType[*api.Error](err); refused {
		return data, false
	}
	lab.Check(b.T, err)
	return data, true
}
