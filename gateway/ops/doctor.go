package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
)

// Finding is what one of Doctor's checks found out. Its Status is "ok", "warn", "fail" or "skip".
type Finding = doctor.Finding

// DoctorOptions are the timeout of each step, and the user as whom workers may be tried.
type DoctorOptions = doctor.Options

// Doctor tries the whole path of cfg's clients. A gateway that runs with cfg's state_dir makes the
// checks itself, with its own rights, limits and config in force. With none, this process does.
func Doctor(ctx context.Context, cfg *config.Config, o DoctorOptions) []Finding {
	found, err := askGateway(ctx, cfg, o)
	if err == nil {
		return found
	}
	setup := doctor.NewSetup(cfg, cmp.Or(cfg.Loops, runtime.NumCPU()))
	if errors.Is(err, ErrNotRunning) {
		return doctor.ExamineStopped(ctx, setup, o)
	}
	return doctor.ExamineUnreachable(ctx, setup, o, err)
}

func askGateway(ctx context.Context, cfg *config.Config, o DoctorOptions) ([]Finding, error) {
	const slack = 10 * time.Second
	client := api.NewClient(func(ctx context.Context) (net.Conn, error) { return DialAdmin(ctx, cfg) })
	// A gateway that is frozen is found out here, without a wait for all the checks.
	if _, err := callWithin[any](ctx, o.Timeout, client, http.MethodGet, "/v1/health", nil); err != nil {
		if _, answered := errors.AsType[*api.Error](err); !answered {
			return nil, err
		}
	}
	return callWithin[[]Finding](ctx, o.Limit()+slack, client, http.MethodPost, "/v1/doctor", o)
}

func callWithin[T any](ctx context.Context, limit time.Duration, client *api.Client, method, path string, body any) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answer, err := api.Call[T](ctx, client, method, path, body)
	if errors.Is(err, api.ErrNoAnswer) {
		err = fmt.Errorf("no answer within %v", limit)
	}
	return answer, err
}
