package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"mmgate/gateway"
)

// A gateway passes TCP clients to a web server. With source = "gateway" it needs no privileges.
func Example() {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello through mmgate")
	}))
	defer backend.Close()

	dir, err := os.MkdirTemp("", "mmgate")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	path, addr := filepath.Join(dir, "mmgate.toml"), freeAddr()
	check(os.WriteFile(path, fmt.Appendf(nil, `
		state_dir = "state"
		loops = 1

		[[listen]]
		addr = %q
		protocol = "tcp"
		to = "web"

		[pool.web]
		backends = [%q]
		source = "gateway"
	`, addr, backend.Listener.Addr()), 0o600))

	cfg, err := gateway.Load(path)
	check(err)
	g, err := gateway.New(cfg, gateway.Options{Log: io.Discard})
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- g.Run(ctx) }()
	<-g.Ready()

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addr)
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	response.Body.Close()
	fmt.Println(string(body))

	stop() // Run returns when the open connections have ended
	check(<-stopped)
	// Output: hello through mmgate
}

func freeAddr() string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer ln.Close()
	return ln.Addr().String()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
