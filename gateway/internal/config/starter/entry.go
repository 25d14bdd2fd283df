package starter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strconv"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/nginx"
)

// SystemNginx is where nginx's packages keep its config. Unlike another path, it may be absent or have no stream server.
const SystemNginx = "/etc/nginx/nginx.conf"

// entry is where customers' links lead, and who answers there before the move.
type entry struct {
	listeners []config.Listener // ours, with nginx's access rules

	nginxPorts []int // where nginx takes the workers' clients
	byWorker   bool  // an old worker holds our port itself
}

func (e entry) ports() (ports []int) {
	for _, l := range e.listeners {
		ports = append(ports, int(l.Addr.Port))
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// findEntry takes the address from --listen, else from nginx, else from a worker that has no front.
func findEntry(o Options, workers []worker, r *Result) (e entry, err error) {
	if e.listeners, err = nginxListeners(o, workers, r); err != nil {
		return e, fmt.Errorf("%w\nnginx's port and access rules cannot be carried over; to go on without them, add --nginx '' --listen PORT", err)
	}
	e.nginxPorts = e.ports()
	if len(e.listeners) > 0 && o.Listen == "" {
		r.note("The port and its access rules are those of %s.", o.Nginx)
		return e, nil
	}

	listen := cmp.Or(o.Listen, defaultListen)
	unbalanced := !slices.ContainsFunc(workers, func(w worker) bool { return w.Port != workers[0].Port || !w.listensOutside() || w.ProxyProtocol })
	if o.Listen == "" && o.Mode != Front {
		if unbalanced {
			listen = ":" + strconv.Itoa(workers[0].Port)
		}
		r.note("No nginx server leads to these workers, so the gateway listens on %s. If customers' links have another port, name it with --listen.", listen)
	}
	var l config.Listener
	if len(e.listeners) > 0 {
		l = e.listeners[0]
		if slices.ContainsFunc(e.listeners, func(other config.Listener) bool { return !sameRules(l, other) }) {
			return e, fmt.Errorf("%s leads to the workers from several addresses with different rules; leave out --listen to keep them all", o.Nginx)
		}
	} else if workers[0].ProxyProtocol && o.Mode != Front {
		r.warn("the workers have PROXY_PROTOCOL = True; if a balancer is to send the gateway such headers, list it in proxy_protocol under [[listen]]")
	}
	if l.Addr, err = config.ParseListenAddr(listen); err != nil {
		return e, fmt.Errorf("--listen: %w", err)
	}
	e.listeners = []config.Listener{l}
	e.byWorker = slices.ContainsFunc(workers, func(w worker) bool { return w.Port == int(l.Addr.Port) })
	return e, nil
}

func sameRules(a, b config.Listener) bool {
	a.Addr = b.Addr
	return reflect.DeepEqual(a, b)
}

// nginxListeners returns the address, the access rules and the limits of each stream server that leads to a worker.
func nginxListeners(o Options, workers []worker, r *Result) (found []config.Listener, err error) {
	if o.Nginx == "" {
		return nil, nil
	}
	converted, err := nginx.Import(o.Nginx, nginx.Options{StateDir: o.StateDir})
	if o.Nginx == SystemNginx && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, nginx.ErrNoServers)) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	imported, err := config.Parse(o.Path, converted.TOML)
	if err != nil {
		return nil, err
	}
	isWorker := func(b config.Backend) bool {
		return slices.ContainsFunc(workers, func(w worker) bool { return w.listensAt(b.Endpoint) })
	}
	hasWorker := func(pool string) bool {
		return imported.Pools[pool] != nil && slices.ContainsFunc(imported.Pools[pool].Backends, isWorker)
	}
	for _, l := range imported.Listeners {
		if l.Protocol == config.ProtocolUDP || !slices.ContainsFunc(l.Targets(), hasWorker) {
			continue
		}
		if len(l.SNI)+len(l.Rules) > 0 {
			return nil, fmt.Errorf("%s: the workers share %v with other servers, by server name or other rules; `mmgate import` prints the rules and the pools to add for those", o.Nginx, l.Addr)
		}
		if l.TLS != nil {
			return nil, fmt.Errorf("%s: %v terminates TLS before the workers; `mmgate import` prints the config for that", o.Nginx, l.Addr)
		}
		if others := slices.DeleteFunc(slices.Clone(imported.Pools[l.To].Backends), isWorker); len(others) > 0 && len(found) == 0 {
			r.warn("%s also sends these clients to %v, whose config.py is not named; users who are listed only there will be locked out", o.Nginx, others[0].Endpoint)
		}
		found = append(found, config.Listener{
			Addr: l.Addr, Allow: l.Allow, Deny: l.Deny, ProxyProtocol: l.ProxyProtocol, HeaderOnly: l.HeaderOnly,
			MaxConnsPerIP: l.MaxConnsPerIP, RateUp: l.RateUp, RateDown: l.RateDown,
		})
	}
	if len(found) == 0 && o.Nginx != SystemNginx {
		return nil, fmt.Errorf("%s: no stream server leads to these workers' ports", o.Nginx)
	}
	if len(found) > 0 && len(converted.Warnings)+len(converted.Notes) > 0 {
		r.note("`mmgate import %s` names the rest of nginx's settings, which are not carried over.", o.Nginx)
	}
	return found, nil
}

// listensAt goes by the port, since nginx may know the worker by any name or address of this host.
func (w worker) listensAt(e config.Endpoint) bool {
	if e.Unix != "" {
		return e.Unix == w.ListenUnix
	}
	return int(cmp.Or(e.Addr.Port(), e.Port)) == w.Port
}

// write adds the listeners, with the times that w allows its clients.
func (e entry) write(d *draft.Draft, to string, w worker) {
	for _, l := range e.listeners {
		writeListener(d, l.Addr.String(), to)
		set := func(key string, value draft.Raw, given bool) {
			if given {
				d.Set(key, value, "as in nginx")
			}
		}
		set("allow", draft.List(l.Allow), len(l.Allow) > 0)
		set("deny", draft.List(l.Deny), len(l.Deny) > 0)
		set("proxy_protocol", draft.List(l.ProxyProtocol), len(l.ProxyProtocol) > 0)
		set("require_proxy_protocol", draft.Value(true), l.HeaderOnly)
		set("max_conns_per_ip", draft.Value(l.MaxConnsPerIP), l.MaxConnsPerIP > 0)
		set("rate_up", draft.Value(l.RateUp), l.RateUp > 0)
		set("rate_down", draft.Value(l.RateDown), l.RateDown > 0)
		if period, ok := w.seconds("CLIENT_KEEPALIVE"); ok {
			d.Set("keepalive", draft.Value(period), "the workers' CLIENT_KEEPALIVE")
		}
		if period, ok := w.seconds("CLIENT_HANDSHAKE_TIMEOUT"); ok {
			d.Set("handshake_timeout", draft.Value(period), "the workers' CLIENT_HANDSHAKE_TIMEOUT")
		}
	}
}
