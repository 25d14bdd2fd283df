package starter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
)

// maxRefusalsShown bounds an error that lists users.
const maxRefusalsShown = 20

// worker is one config.py.
type worker struct {
	pyconfig.Worker
	path     string
	users    []record.User
	settings []pyconfig.Setting
}

// readWorkers also returns the Python that the gateway needs to read the files, or "".
func readWorkers(ctx context.Context, o Options, paths []string, listening []localnet.Listener, r *Result) (workers []worker, python string, err error) {
	python = o.Python
	for _, path := range paths {
		file, err := pyconfig.Reader{Python: python}.Read(ctx, path)
		if errors.Is(err, pyconfig.ErrProgram) {
			if python, err = findPython(path, listening); err != nil {
				return nil, "", fmt.Errorf("%s is a program, and %w", path, err)
			}
			r.note("%s is a program. It is run with %s, now and whenever it changes; --python names another interpreter.", path, python)
			file, err = pyconfig.Reader{Python: python}.Read(ctx, path)
		}
		if err != nil {
			return nil, "", err
		}
		if err := checkEnvironment(path, file.Environment, listening, r); err != nil {
			return nil, "", err
		}
		if refused := file.Refused; len(refused) > 0 {
			return nil, "", fmt.Errorf("some users would be locked out by the move:\n%s", strings.Join(refused[:min(len(refused), maxRefusalsShown)], "\n"))
		}
		workers = append(workers, worker{file.Worker, path, file.Users, file.Settings()})
		r.Warnings = slices.Concat(r.Warnings, file.Warnings, file.Worker.Faults)
	}
	warnOfSharedLimits(workers, r)
	return workers, python, nil
}

// warnOfSharedLimits names a limit that was bearable only because each worker counted alone.
func warnOfSharedLimits(workers []worker, r *Result) {
	const perDevice = 8
	if len(workers) < 2 {
		return
	}
	for _, u := range workers[0].users {
		if limit, set := u.MaxConns.Get(); set && 0 < limit && limit < perDevice {
			r.warn("%s: USER_MAX_TCP_CONNS of user %q is %d, which now counts over all workers, and one device opens up to %d connections; raise each limit under %[4]d",
				workers[0].path, u.Name, limit, perDevice)
			return
		}
	}
}

// writePool takes the secret of rekeyed workers, or nil.
func writePool(d *draft.Draft, workers []worker, rekey *mtproto.Secret) error {
	var backends []string
	owners := map[string]string{}
	for _, w := range workers {
		if w.ProxyProtocol != workers[0].ProxyProtocol {
			return fmt.Errorf("%s and %s differ in PROXY_PROTOCOL, and a pool has one source; make them agree", workers[0].path, w.path)
		}
		addrs, err := w.backends()
		if err != nil {
			return fmt.Errorf("%s: %w", w.path, err)
		}
		for _, addr := range addrs {
			if first, taken := owners[addr]; taken {
				return fmt.Errorf("%s and %s both listen on %s; name each worker once, and give each its own PORT", first, w.path, addr)
			}
			owners[addr], backends = w.path, append(backends, addr)
		}
	}
	d.Blank()
	d.Table("pool", "workers")
	d.Set("backends", draft.List(backends), "")
	if workers[0].ProxyProtocol {
		d.Set("source", draft.Value(config.SourceProxyV2), "the workers have PROXY_PROTOCOL = True")
	} else {
		d.Set("source", draft.Value(config.SourceTransparent), "workers see the client's address; needs CAP_NET_ADMIN")
	}
	if rekey != nil {
		d.Set("rekey", draft.Value(rekey.Hex()), "the one secret in "+workersDir+"/config*.py")
	}
	return nil
}

// hosts returns the addresses that the worker listens on, less those of a family that this host lacks.
func (w worker) hosts() []string {
	return slices.DeleteFunc([]string{w.ListenIPv4, w.ListenIPv6}, func(host string) bool {
		ip, err := netip.ParseAddr(host)
		return host == "" || err == nil && !localnet.HasFamily(ip)
	})
}

// listensOutside reports whether the worker listens on more than loopback.
func (w worker) listensOutside() bool {
	return slices.ContainsFunc(w.hosts(), func(host string) bool {
		ip, _ := netip.ParseAddr(host) // a name is no loopback address
		return !ip.IsLoopback() && host != "localhost"
	})
}

// backends returns where to dial a worker. A client's own address can be
// borrowed only within its family, so that takes an address of each.
func (w worker) backends() ([]string, error) {
	var addrs []string
	for _, host := range w.hosts() {
		switch host {
		case "0.0.0.0":
			host = "127.0.0.1"
		case "::":
			host = "::1"
		}
		addrs = append(addrs, net.JoinHostPort(host, strconv.Itoa(w.Port)))
	}
	switch {
	case len(addrs) > 0 && w.ProxyProtocol:
		return addrs[:1], nil
	case len(addrs) > 0:
		return addrs, nil
	case w.ListenUnix != "" && w.ProxyProtocol && filepath.IsAbs(w.ListenUnix):
		return []string{"unix:" + w.ListenUnix}, nil
	}
	return nil, errors.New(`listens on no address; set LISTEN_ADDR_IPV4 = "127.0.0.1", or give LISTEN_UNIX_SOCK a full path and set PROXY_PROTOCOL = True`)
}

// adviseFront says what is left to do, and to gain, with the workers as they are.
func adviseFront(workers []worker, r *Result) {
	everyone := map[mtproto.Secret]bool{}
	counts := make([]int, len(workers))
	var open []string
	for i, w := range workers {
		own := map[mtproto.Secret]bool{}
		for _, user := range w.users {
			everyone[user.Secret], own[user.Secret] = true, true
		}
		counts[i] = len(own)
		if w.listensOutside() {
			open = append(open, w.path)
		}
	}
	for i, w := range workers {
		if missing := len(everyone) - counts[i]; missing > 0 {
			r.warn("%s lacks %d of the %d users, and any user may be sent to any worker; give every file the same USERS, or use --rekey", w.path, missing, len(everyone))
		}
	}
	if len(open) > 0 {
		r.warn("customers can go round the gateway and its limits to the workers of %s, and `mmgate doctor` fails until they are closed; "+
			"set %s there and restart them, or use --rekey or --direct, which close them", strings.Join(open, ", "), pyconfig.LoopbackAdvice(localnet.HasIPv6()))
	}
	// The figures are those of docs/performance.md.
	r.note("The workers still search their users (%d now) for each connection. With 2,500 users, a connection costs about 77 ms of CPU this way.", len(everyone))
	r.note("`mmgate init --rekey` writes workers that need not search: about 2 ms, or 40 times less.")
	r.note("`mmgate init --direct` needs no workers: under 1 ms, or 100 times less.")
}
