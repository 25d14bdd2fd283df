package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// grace is how long a check has to report once its time is up.
	grace = 2 * time.Second
	// maxParallel bounds the backends or DCs that are tried at a time.
	maxParallel = 32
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
	Fix     string `json:"cure,omitempty"`
}

// say returns a finding whose detail is formatted as by fmt.Sprintf.
func (s Status) say(format string, args ...any) Finding {
	return Finding{Status: s, Detail: fmt.Sprintf(format, args...)}
}

// explain returns a finding for each line of text. This project's errors read "cause; fix", and
// one that names no fix gets the given one.
func (s Status) explain(text, fix string) (found []Finding) {
	for line := range strings.Lines(text) {
		f := Finding{Status: s, Detail: strings.TrimSpace(line), Fix: fix}
		if cause, own, ok := strings.Cut(f.Detail, "; "); ok {
			f.Detail, f.Fix = cause, own
		}
		found = append(found, f)
	}
	return found
}

// withFix returns f with advice on how to fix it.
func (f Finding) withFix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// about gives findings their subject.
func about(subject string, found ...Finding) []Finding {
	for i := range found {
		found[i].Subject = subject
	}
	return found
}

// A check returns nothing if the config has no use for what it tries.
type check struct {
	Name string
	Run  func(context.Context) []Finding
}

// runChecks runs the checks side by side, and returns their findings in the checks' order. It returns
// soon after ctx ends, even if a check is stuck in a system call.
func runChecks(ctx context.Context, checks ...check) (all []Finding) {
	late, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, giveUp) })()
	results := make([]chan []Finding, len(checks))
	for i, c := range checks {
		results[i] = make(chan []Finding, 1)
		go func() { results[i] <- recovering(func() []Finding { return c.Run(ctx) }) }()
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
	return Failure.say("the check did not end in time").withFix("fix the other failures, look for a disk or a resolver that hangs, or raise --timeout")
}

// recovering keeps a bug in a check from ending the gateway that runs it.
func recovering(run func() []Finding) (found []Finding) {
	defer func() {
		if bug := recover(); bug != nil {
			found = []Finding{Failure.say("a bug ended the check: %v", bug).withFix("please report this")}
		}
	}()
	return run()
}

// each tries the items side by side, a bounded number at a time, and keeps their order.
func each[T any](ctx context.Context, items []T, try func(context.Context, T) []Finding) []Finding {
	found := make([][]Finding, len(items))
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for i, item := range items {
		if ctx.Err() != nil {
			found[i] = []Finding{unfinished()}
			break
		}
		group.Go(func() error {
			found[i] = recovering(func() []Finding { return try(ctx, item) })
			return nil
		})
	}
	_ = group.Wait() // none fails
	return slices.Concat(found...)
}
