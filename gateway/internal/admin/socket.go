package admin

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

const socketName = "admin.sock"

// ErrNotRunning means that no gateway listens on the config's admin socket.
var ErrNotRunning = errors.New("the gateway is not running")

// Dial connects to the HTTP API of the gateway that runs with that state_dir.
func Dial(ctx context.Context, stateDir string) (net.Conn, error) {
	conn, err := withSocketPath(stateDir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	path := filepath.Join(stateDir, socketName)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: nothing listens on %s; start it with mmgate run, or name its config with -c", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("connect to %s: %w; run this as root, or as the gateway's own user", path, fs.ErrPermission)
	}
	return conn, err
}

// withSocketPath calls use with a name for the socket that fits in a sockaddr, however deep state_dir is.
func withSocketPath[T any](stateDir string, use func(path string) (T, error)) (result T, err error) {
	if path := filepath.Join(stateDir, socketName); len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.OpenFile(stateDir, unix.O_PATH, 0)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}

// listenSocket replaces the socket of a gateway that has ended or is draining.
// The file is left at exit, since by then it may belong to another process.
func listenSocket(stateDir string) (net.Listener, error) {
	if anotherServes(stateDir) {
		return nil, fmt.Errorf("another mmgate runs with the state_dir %s; use mmgate reload or mmgate upgrade on it, "+
			"or give this one a state_dir of its own", stateDir)
	}
	// bind gives the file the socket's own mode, so there is no moment at which others could connect.
	private := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		failed := c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	ln, err := withSocketPath(stateDir, func(path string) (net.Listener, error) {
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			_ = os.Remove(path) // if it stays, Listen says so
		}
		return private.Listen(context.Background(), "unix", path)
	})
	if err != nil {
		return nil, fmt.Errorf("open the admin socket: %w; make %s writable for this user, and move any other file called %s away", err, stateDir, socketName)
	}
	return ln, nil
}

// anotherServes reports whether a gateway accepts clients there. One that does not answer is assumed to.
func anotherServes(stateDir string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	client := api.NewClient(func(ctx context.Context) (net.Conn, error) { return Dial(ctx, stateDir) })
	response, err := client.Send(ctx, http.MethodGet, "/v1/health/ready", nil)
	if err != nil {
		return errors.Is(err, api.ErrNoAnswer)
	}
	defer response.Body.Close()
	var answer api.Envelope[struct {
		Accepting bool `json:"admission_open"`
	}]
	err = json.NewDecoder(response.Body).Decode(&answer)
	return err != nil || answer.Data.Accepting
}
