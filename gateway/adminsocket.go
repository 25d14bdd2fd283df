package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/api"
)

const adminSocket = "admin.sock"

// ErrNotRunning means that no gateway listens on the config's admin socket.
var ErrNotRunning = errors.New("the gateway is not running")

// DialAdmin connects to the HTTP API of the gateway that runs with cfg's state_dir.
func DialAdmin(ctx context.Context, cfg *Config) (net.Conn, error) {
	conn, err := atAdminSocket(cfg, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	path := filepath.Join(cfg.StateDir, adminSocket)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: nothing listens on %s; start it with mmgate run, or name its config with -c", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("connect to %s: %w; run this as root, or as the gateway's own user", path, fs.ErrPermission)
	}
	return conn, err
}

// atAdminSocket calls use with a name for the socket that fits in a sockaddr, however deep state_dir is.
func atAdminSocket[T any](cfg *Config, use func(path string) (T, error)) (result T, err error) {
	if path := filepath.Join(cfg.StateDir, adminSocket); len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.OpenFile(cfg.StateDir, unix.O_PATH, 0)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), adminSocket))
}

// listenAdminSocket takes the place of a gateway that has ended or is draining.
// The file stays when we end, since by then it may be another's.
func listenAdminSocket(cfg *Config) (net.Listener, error) {
	if anotherServes(cfg) {
		return nil, fmt.Errorf("another mmgate runs with the state_dir %s; use mmgate reload or mmgate upgrade on it, "+
			"or give this one a state_dir of its own", cfg.StateDir)
	}
	// bind gives the file the socket's own mode, so there is no moment at which others could connect.
	private := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		failed := c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	ln, err := atAdminSocket(cfg, func(path string) (net.Listener, error) {
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			_ = os.Remove(path) // if it stays, Listen says so
		}
		return private.Listen(context.Background(), "unix", path)
	})
	if err != nil {
		return nil, fmt.Errorf("open the admin socket: %w; make %s writable for this user, and move any other file called %s away", err, cfg.StateDir, adminSocket)
	}
	return ln, nil
}

// anotherServes takes a gateway that does not answer for one that serves.
func anotherServes(cfg *Config) bool {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return DialAdmin(ctx, cfg) },
	}}
	response, err := client.Get("http://mmgate/v1/health/ready")
	if err != nil {
		return errors.Is(err, context.DeadlineExceeded)
	}
	defer response.Body.Close()
	var answer api.Envelope[struct {
		Accepting bool `json:"admission_open"`
	}]
	return json.NewDecoder(response.Body).Decode(&answer) != nil || answer.Data.Accepting
}
