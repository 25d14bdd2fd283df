package api_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"mmgate/gateway/api"
)

// A handler stands in for the gateway here. NewClient reaches a real one through its admin socket.
func ExampleGet() {
	gateway := http.NewServeMux()
	gateway.HandleFunc("GET /v1/users/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("name") != "alice" {
			http.Error(w, `{"ok": false, "error": {"code": "not_found", "message": "there is no such user"}}`, http.StatusNotFound)
			return
		}
		fmt.Fprint(w, `{"ok": true, "data": {"username": "alice", "status": "ok"}}`)
	})
	client := api.NewHandlerClient(gateway)

	for _, name := range []string{"alice", "../bob"} {
		user, err := api.Get[api.User](context.Background(), client, api.Path("/v1/users", name))
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			fmt.Println(name, refusal.Status, refusal.Code)
			continue
		}
		fmt.Println(user.Name, user.Status, err)
	}
	// Output:
	// alice ok <nil>
	// ../bob 404 not_found
}
