package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/doctor"
)

// Finding is what one of Doctor's checks found out. Its Status is "ok", "warn", "fail" or "skip".
type Finding = doctor.Finding

// DoctorOptions say how Doctor goes about it.
type DoctorOptions struct {
	// Timeout bounds each dial and each exchange. The checks end within six times that, and 30 s.
	Timeout time.Duration `json:"timeout_ns"`
	// User may be counted a few hundred bytes by workers that have no rekey secret. With none, the
	// modes of such workers are read from their files.
	User string `json:"user"`
}

func (o DoctorOptions) limit() time.Duration { return 30*time.Second + 6*o.Timeout }

// Doctor tries the whole path of cfg's clients. A gateway that runs with cfg's state_dir makes the
// checks itself, with its own rights, limits and config in force. With none, this process does.
func Doctor(ctx context.Context, cfg *Config, o DoctorOptions) []Finding {
	found, err := askGateway(ctx, cfg, o)
	x := examination{cfg: cfg, options: o, portsHeld: true}
	var first doctor.Finding
	switch {
	case err == nil:
		return found
	case errors.Is(err, ErrNotRunning):
		first, x.portsHeld = doctor.Warning.Say("none runs, so the checks have this command's rights and limits").Fix("start it with `mmgate run`, or `systemctl start mmgate`"), false
	case errors.Is(err, fs.ErrPermission):
		first = doctor.Failure.Say("%s is closed to this user", cfg.StateDir).Fix("run this as root, or as the gateway's own user")
		first.Check = "gateway"
		return []Finding{first}
	default:
		first = doctor.Failure.Say("it runs, but makes no checks: %v", err).
			Fix("read its log: it may be stopped (`kill -CONT`), out of descriptors, or older than this command (`mmgate upgrade`)")
	}
	first.Check = "gateway"
	return append([]Finding{first}, x.run(ctx)...)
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
	client.Timeout = o.limit() + slack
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

var _ = addAdminRoutes((*Gateway).doctorRoutes)

func (g *Gateway) doctorRoutes() []admin.Route {
	var turn sync.Mutex // one examination at a time bounds what they take from the clients
	return []admin.Route{{Method: http.MethodPost, Path: "/v1/doctor", Handle: func(r *admin.Request) (any, error) {
		var o DoctorOptions
		if json.NewDecoder(r.Body).Decode(&o) != nil || o.Timeout <= 0 || o.Timeout > time.Hour {
			return nil, &api.Error{Status: http.StatusBadRequest, Code: "bad_request", Message: "timeout_ns must be above 0, and an hour at most"}
		}
		turn.Lock()
		defer turn.Unlock()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(g.stopping, cancel)()
		x := examination{cfg: g.config(), options: o, gateway: g, portsHeld: true}
		return x.run(ctx), nil
	}}}
}

// An examination is one run of all the checks.
type examination struct {
	*doctor.Exam
	cfg       *Config
	options   DoctorOptions
	gateway   *Gateway // nil outside its process
	portsHeld bool     // by a gateway, whether or not that is this process

	roster  func() *roster // the first check to ask waits for it
	routing routingState
}

func (x *examination) run(parent context.Context) []Finding {
	ctx, cancel := context.WithTimeout(parent, x.options.limit())
	defer cancel()
	x.Exam = doctor.NewExam(x.options.Timeout)
	x.roster = sync.OnceValue(func() *roster { return x.readRoster(ctx) })
	var release func()
	x.routing, release = x.lendRouting()
	defer release()

	found := doctor.Run(ctx,
		doctor.Check{Name: "gateway", Run: x.checkProcess},
		doctor.Check{Name: "config", Run: x.checkConfig},
		doctor.Check{Name: "capabilities", Run: x.checkCapabilities},
		doctor.Check{Name: "descriptors", Run: x.checkDescriptors},
		doctor.Check{Name: "kernel", Run: x.checkKernel},
		doctor.Check{Name: "store", Run: x.checkStore},
		doctor.Check{Name: "users", Run: x.checkUsers},
		doctor.Check{Name: "fleet", Run: x.checkFleet},
		doctor.Check{Name: "ports", Run: x.checkPorts},
		doctor.Check{Name: "firewall", Run: x.checkFirewall},
		doctor.Check{Name: "routing", Run: func(context.Context) []Finding { return x.routing.found }},
		doctor.Check{Name: "backend", Run: x.checkBackends},
		doctor.Check{Name: "bypass", Run: x.checkBypass},
		doctor.Check{Name: "dc", Run: x.checkDCs},
		doctor.Check{Name: "middle", Run: x.checkMiddle},
		doctor.Check{Name: "nat", Run: x.checkLinks},
		doctor.Check{Name: "mask", Run: x.checkMasks},
	)
	return append(found, doctor.Run(ctx, doctor.Check{Name: "clock", Run: x.checkClock})...)
}

// checkProcess waits for every loop, so one that is stuck shows as a check that does not end.
func (x *examination) checkProcess(context.Context) []Finding {
	g := x.gateway
	if g == nil {
		return nil
	}
	for _, loop := range g.loops {
		loop.Do(func() {})
	}
	f := doctor.OK.Say("process %d, version %s, serves with %d loops and made these checks", os.Getpid(), g.version, len(g.loops))
	if panics := g.tally.Panics.Load(); !g.accepting() {
		f = doctor.Failure.Say("process %d takes no new clients", os.Getpid()).Fix("it is starting or stopping; run this again, or start it again")
	} else if panics > 0 {
		f = doctor.Warning.Say("bugs have ended %d connections of process %d", panics, os.Getpid()).Fix("please report the stack in its log")
	}
	return []Finding{f}
}
