package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/proxylink"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/transport"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

// Finding is what one of Doctor's checks found out. Its Status is "ok", "warn", "fail" or "skip".
type Finding = doctor.Finding

// DoctorOptions are the timeout of each step, and the user as whom workers may be tried.
type DoctorOptions = doctor.Options

// Doctor tries the whole path of cfg's clients. A gateway that runs with cfg's state_dir makes the
// checks itself, with its own rights, limits and config in force. With none, this process does.
func Doctor(ctx context.Context, cfg *Config, o DoctorOptions) []Finding {
	found, err := askGateway(ctx, cfg, o)
	if err == nil {
		return found
	}
	setup := doctorSetup(cfg, cmp.Or(cfg.Loops, runtime.NumCPU()))
	if errors.Is(err, ErrNotRunning) {
		return doctor.ExamineStopped(ctx, setup, o)
	}
	return doctor.ExamineUnreachable(ctx, setup, o, err)
}

func doctorSetup(cfg *Config, loops int) doctor.Setup {
	s := doctor.Setup{
		Config: cfg, StorePath: state.StorePath(cfg), Users: state.UserSources(cfg), Modes: cfg.MTProto.Modes.Set(), Masks: cfg.MaskOptions(),
		WorkerPools: cfg.WorkerPools(), Transparent: routing.Backends(cfg), MaxClients: front.ConnectionsThatFit(loops, admin.MaxDescriptors()),
		HeaderForm: config.Source.HeaderForm, ListenHTTP: admin.ListenTCP,
		LinkEntry: func(ctx context.Context) api.Entry { return proxylink.Find(ctx, cfg) },
		OpenFleet: func() (*fleet.Fleet, error) { return new(fleet.Membership).Open(cfg.FleetOptions()) },
	}
	if t, err := transport.ReadSettings(cfg, 1); err == nil {
		s.DCs, s.Middle = t.DCs, t.Middle
	} else if cfg.LeadsToTelegram() {
		s.TelegramErr = err
	}
	return s
}

func askGateway(ctx context.Context, cfg *Config, o DoctorOptions) ([]Finding, error) {
	client := http.Client{Timeout: o.Timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return DialAdmin(ctx, cfg) },
	}}
	var answer api.Envelope[[]Finding]
	if err := askJSON(ctx, &client, http.MethodGet, "/v1/health", nil, new(any)); err != nil {
		return nil, err
	}
	const slack = 10 * time.Second
	client.Timeout = o.Limit() + slack
	if err := askJSON(ctx, &client, http.MethodPost, "/v1/doctor", o, &answer); err != nil {
		return nil, err
	} else if answer.Error != nil {
		return nil, answer.Error
	}
	return answer.Data, nil
}

func askJSON(ctx context.Context, client *http.Client, method, path string, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://mmgate"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok && failed.Timeout() {
		return fmt.Errorf("no answer within %v", client.Timeout)
	} else if err != nil {
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(answer)
}

func (g *Gateway) handleDoctor(r *admin.Request) (any, error) {
	var o doctor.Options
	err := json.NewDecoder(r.Body).Decode(&o)
	if err != nil || o.Timeout <= 0 || o.Timeout > time.Hour {
		return nil, &api.Error{Status: http.StatusBadRequest, Code: "bad_request", Message: "timeout_ns must be above 0, and an hour at most"}
	}
	g.examining.Lock()
	defer g.examining.Unlock()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.stopping, cancel)()
	setup := doctorSetup(g.config(), len(g.loops))
	setup.Running = running{g}
	return doctor.Examine(ctx, setup, o), nil
}

// running implements doctor.Running.
type running struct{ g *Gateway }

func (r running) Process() doctor.Process {
	r.g.pingLoops()
	return doctor.Process{Version: r.g.version, Loops: len(r.g.loops), Accepting: r.g.accepting(), Panics: r.g.metrics.Panics.Load()}
}

func (r running) Reached(l *config.Listener) bool {
	return slices.ContainsFunc(r.g.front.Snapshot().Listeners, func(in *front.Listener) bool {
		return in.Addr == l.Addr && in.Protocol == l.Protocol && in.Metrics.Totals().Accepted > 0
	})
}

func (r running) OpenClients() int            { return int(r.g.openClients()) }
func (r running) Kernel() string              { return r.g.state.Resolver.Stats().Kernel }
func (r running) Backends() []upstream.Status { return r.g.pools.Snapshot() }
func (r running) Masks() []mask.Status        { return r.g.masks.Status() }
func (r running) DCs() *telegram.Table        { return r.g.telegram.DCs }
func (r running) Middle() middle.Status       { return r.g.telegram.Links.Status() }
func (r running) ClientClock() *skew.Tracker  { return &r.g.clientClock }
func (r running) Users() iter.Seq[users.View] { return r.g.state.Users.All() }
func (r running) Clashes() []users.Clash      { return r.g.state.Users.Clashes() }
func (r running) StoreHealth() error          { return r.g.state.Users.StoreHealth() }
func (r running) Fleet() *fleet.Fleet         { return r.g.state.Fleet.Current() }
