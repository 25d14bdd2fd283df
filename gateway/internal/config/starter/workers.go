package starter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
)

// worker is one config.py.
type worker struct {
	pyconfig.Worker
	path  string
	users []record.User
}

func readWorkers(ctx context.Context, o Options, paths []string) (workers []worker, notes []string, err error) {
	for _, path := range paths {
		file, err := pyconfig.Reader{Python: o.Python}.Read(ctx, path)
		if errors.Is(err, pyconfig.ErrProgram) {
			return nil, nil, fmt.Errorf("%w\nTo let it run, now and whenever it changes, add --python /usr/bin/python3", err)
		} else if err != nil {
			return nil, nil, err
		}
		workers = append(workers, worker{file.Worker, path, file.Users})
		notes = slices.Concat(notes, file.Warnings, file.Worker.Faults)
	}
	return workers, notes, nil
}

func writeFront(ctx context.Context, d *draft.Draft, o Options, paths []string) (notes []string, err error) {
	workers, notes, err := readWorkers(ctx, o, paths)
	if err != nil {
		return nil, err
	}
	m, differences, err := sharedDisguise(workers)
	if err != nil {
		return nil, err
	}
	writeListener(d, o, "workers")
	if err := writePool(d, workers); err != nil {
		return nil, err
	}
	writeMTProto(d, o, m)

	files := make([]string, len(workers))
	for i, w := range workers {
		if files[i], err = pathFrom(filepath.Dir(o.Path), w.path); err != nil {
			return nil, err
		}
	}
	d.Blank()
	d.Table("users")
	d.Comment("Read and watched, with their limits. Bots may go on rewriting them.")
	d.Set("files", draft.List(files), "")
	if o.Python != "" {
		d.Set("python", draft.Value(o.Python), "runs the files that are programs")
	}
	return slices.Concat(notes, differences, missingUsers(workers)), nil
}

func writePool(d *draft.Draft, workers []worker) error {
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
	d.Comment("Workers whose one user has this secret need not search. Give them files of their own:",
		"those under [users] are the gateway's list of users. from-workers.md has the steps.",
		`rekey = "`+mtproto.NewSecret().Hex()+`"`)
	return nil
}

// backends returns where to dial a worker. A client's own address can be
// borrowed only within its family, so that takes an address of each.
func (w worker) backends() ([]string, error) {
	var addrs []string
	for _, host := range []string{w.ListenIPv4, w.ListenIPv6} {
		switch host {
		case "":
			continue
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

// sharedDisguise keeps every link working that worked at every worker.
func sharedDisguise(workers []worker) (m disguise, notes []string, err error) {
	first := workers[0]
	modes := first.Modes
	for _, w := range workers {
		if w.Modes != first.Modes {
			notes = append(notes, fmt.Sprintf("%s and %s differ in MODES; only the modes that every worker has are served", first.path, w.path))
		}
		modes &= w.Modes
		if !slices.Contains(m.domains, w.TLSDomain) {
			m.domains = append(m.domains, w.TLSDomain)
		}
	}
	if m.modes = modes.Names(); len(m.modes) == 0 {
		return m, nil, errors.New("no mode is on in every worker; make their MODES agree")
	}
	if !first.Mask {
		m.mask = new("")
	} else if first.MaskHost != first.TLSDomain || first.MaskPort != 443 {
		m.mask = new(net.JoinHostPort(first.MaskHost, strconv.Itoa(first.MaskPort)))
	}
	m.host = first.MyDomain
	return m, notes, nil
}

// missingUsers names the workers that would turn away a client whom the gateway lets in.
func missingUsers(workers []worker) (notes []string) {
	everyone := map[mtproto.Secret]bool{}
	counts := make([]int, len(workers))
	for i, w := range workers {
		own := map[mtproto.Secret]bool{}
		for _, user := range w.users {
			everyone[user.Secret], own[user.Secret] = true, true
		}
		counts[i] = len(own)
	}
	for i, w := range workers {
		if missing := len(everyone) - counts[i]; missing > 0 {
			notes = append(notes, fmt.Sprintf("%s lacks %d of the %d users, and any user may be sent to any worker; give every file the same USERS, or set rekey", w.path, missing, len(everyone)))
		}
	}
	return notes
}
