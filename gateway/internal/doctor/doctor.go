// Package doctor tries the parts of a client's path one by one, and says how to fix each that fails.
//
// A check takes a small description of one part and returns findings. It leaves nothing behind, and
// no finding holds a secret.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"mmgate/gateway/internal/doctor/firewall"
)

const (
	// grace is how long a check has to report once its time is up.
	grace = 2 * time.Second
	// atOnce bounds the backends or DCs that are tried at a time.
	atOnce = 32
)

// Status is the verdict of a Finding.
type Status string

// The verdicts.
const (
	OK      Status = "ok"
	Warning Status = "warn" // clients are served, but something needs a look
	Failure Status = "fail"
	Skipped Status = "skip" // it could not be tried
)

// Finding is what one check found out about one thing.
type Finding struct {
	Check   string `json:"check"`
	Subject string `json:"subject,omitempty"`
	Status  Status `json:"status"`
	Detail  string `json:"detail"`
	Cure    string `json:"cure,omitempty"`
}

// Say returns a finding whose detail is formatted as by fmt.Sprintf.
func (s Status) Say(format string, args ...any) Finding {
	return Finding{Status: s, Detail: fmt.Sprintf(format, args...)}
}

// Explain returns a finding for each line of text. This project's errors read "cause; cure", and
// one that names no cure gets the given one.
func (s Status) Explain(text, cure string) (found []Finding) {
	for line := range strings.Lines(text) {
		f := Finding{Status: s, Detail: strings.TrimSpace(line), Cure: cure}
		if cause, own, ok := strings.Cut(f.Detail, "; "); ok {
			f.Detail, f.Cure = cause, own
		}
		found = append(found, f)
	}
	return found
}

// Fix returns f with a cure.
func (f Finding) Fix(format string, args ...any) Finding {
	f.Cure = fmt.Sprintf(format, args...)
	return f
}

// About gives findings their subject.
func About(subject string, found ...Finding) []Finding {
	for i := range found {
		found[i].Subject = subject
	}
	return found
}

// A Check returns nothing if the config has no use for what it tries.
type Check struct {
	Name string
	Run  func(context.Context) []Finding
}

// Run runs the checks side by side, and returns their findings in the checks' order. It returns
// soon after ctx ends, even if a check is stuck in a system call.
func Run(ctx context.Context, checks ...Check) (all []Finding) {
	late, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, giveUp) })()
	results := make([]chan []Finding, len(checks))
	for i, c := range checks {
		results[i] = make(chan []Finding, 1)
		go func() { results[i] <- guarded(func() []Finding { return c.Run(ctx) }) }()
	}
	for i, c := range checks {
		for _, f := range await(late, results[i]) {
			if f.Check == "" {
				f.Check = c.Name
			}
			all = append(all, f)
		}
	}
	return all
}

func await(late context.Context, result <-chan []Finding) []Finding {
	select {
	case found := <-result:
		return found
	case <-late.Done():
	}
	if len(result) > 0 {
		return <-result
	}
	return []Finding{unfinished()}
}

func unfinished() Finding {
	return Failure.Say("the check did not end in time").Fix("fix the other failures, look for a disk or a resolver that hangs, or raise --timeout")
}

// guarded keeps a bug in a check from ending the gateway that runs it.
func guarded(run func() []Finding) (found []Finding) {
	defer func() {
		if bug := recover(); bug != nil {
			found = []Finding{Failure.Say("a bug ended the check: %v", bug).Fix("please report this")}
		}
	}()
	return run()
}

// Each tries the items side by side, a bounded number at a time, and keeps their order.
func Each[T any](ctx context.Context, items []T, try func(context.Context, T) []Finding) []Finding {
	found := make([][]Finding, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		if ctx.Err() != nil {
			found[i] = []Finding{unfinished()}
			break
		}
		group.Go(func() error {
			found[i] = guarded(func() []Finding { return try(ctx, item) })
			return nil
		})
	}
	_ = group.Wait() // none fails
	return slices.Concat(found...)
}

// Exam is what the checks of one run share.
type Exam struct {
	timeout  time.Duration
	firewall func() (*firewall.Rules, error)

	mu      sync.Mutex
	witness reading // the best that has told the time
}

// NewExam returns an Exam in which each dial and each exchange may take timeout.
func NewExam(timeout time.Duration) *Exam {
	return &Exam{timeout: timeout, firewall: sync.OnceValues(firewall.Read)}
}

func (e *Exam) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, e.timeout)
}
