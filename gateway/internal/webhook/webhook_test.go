package webhook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var quiet = slog.New(slog.DiscardHandler)

func endpoint(host string, events ...string) Endpoint {
	return Endpoint{URL: &url.URL{Scheme: "http", Host: host}, Key: []byte("key"), Events: events}
}

func message(id, subject string) Message {
	return Message{ID: id, Type: "tag.off", Subject: subject, Body: []byte("{}"), Queued: time.Now()}
}

// script stands for a receiver, in a synctest bubble.
type script struct {
	answer func(id string) (*http.Response, error)

	mu       sync.Mutex
	attempts int
	taken    []string
}

func status(code int, header http.Header) (*http.Response, error) {
	return &http.Response{StatusCode: code, Header: header, Body: http.NoBody}, nil
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attempts++
	id := r.Header.Get("webhook-id")
	response, err := s.answer(id)
	if err == nil && response.StatusCode == http.StatusOK {
		s.taken = append(s.taken, id)
	}
	return response, err
}

// wantAfter waits, and returns the number of attempts so far.
func (s *script) wantAfter(t *testing.T, wait time.Duration, taken ...string) int {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.taken, taken) {
		t.Fatalf("the receiver has taken %v, want %v", s.taken, taken)
	}
	return s.attempts
}

func (s *script) start(t *testing.T, messages ...Message) *receiver {
	r := newReceiver(quiet, Queue{})
	r.configure(endpoint("bot"), "1")
	for _, m := range messages {
		r.push(m)
	}
	ctx, stop := context.WithCancel(t.Context())
	go r.run(ctx, s)
	t.Cleanup(stop)
	return r
}

func TestADeadReceiverIsTriedLessOftenAndGetsAllInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Hour + time.Second)
		s := &script{answer: func(string) (*http.Response, error) {
			if time.Now().Before(back) {
				return nil, errors.New("down")
			}
			return status(http.StatusOK, nil)
		}}
		r := s.start(t, message("a", "1"), message("b", "2"), message("c", "3"))
		if n := s.wantAfter(t, time.Hour); n < 20 || n > 26 || r.status().Error == "" {
			t.Errorf("%d attempts in an hour, and the status is %+v", n, r.status())
		}
		s.wantAfter(t, longestPause+time.Second, "a", "b", "c")
		if got := r.status(); got.Error != "" || got.Queued != 0 || got.Delivered != 3 {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestARefusedEventHoldsUpOnlyItsSubjectAndIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{answer: func(id string) (*http.Response, error) {
			if id == "bad" {
				return status(http.StatusInternalServerError, nil)
			}
			return status(http.StatusOK, nil)
		}}
		r := s.start(t, message("bad", "ann"), message("bob", "bob"))
		s.wantAfter(t, 2*time.Hour, "bob")
		r.push(message("later", "ann"))
		r.push(message("cy", "cy"))
		s.wantAfter(t, 2*time.Second, "bob", "cy")
		s.wantAfter(t, giveUpAfter, "bob", "cy", "later")
		if got := r.status(); got.Lost != 1 || got.LastLost == nil {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestRetryAfterIsObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{answer: func(string) (*http.Response, error) {
			return status(http.StatusTooManyRequests, http.Header{"Retry-After": {"600"}})
		}}
		s.start(t, message("a", ""))
		if before, after := s.wantAfter(t, 599*time.Second), s.wantAfter(t, 2*time.Second); before != 1 || after != 2 {
			t.Errorf("%d attempts before the time, and %d after it", before, after)
		}
	})
}

func TestAFullQueueLosesItsOldest(t *testing.T) {
	s := NewSender(quiet)
	s.Configure([]Endpoint{endpoint("all"), endpoint("users", "user.expired")})
	for i := range MaxQueued + 2 {
		if busy := s.Busy("tag.off"); busy != (i >= MaxQueued/2) {
			t.Fatalf("with %d queued, Busy is %v", i, busy)
		}
		s.Publish(message(fmt.Sprint(i), ""))
	}
	queues, _ := s.Snapshot()
	if q := queues[0]; len(q.Messages) != MaxQueued || q.Lost != 2 || q.Messages[0].ID != "2" || len(queues[1].Messages) != 0 {
		t.Errorf("the status is %+v", s.Status())
	}
	if s.Busy("user.expired") {
		t.Error("a receiver that is behind holds up another's events")
	}
}

func TestAQueueFollowsItsURLOrElseItsPlace(t *testing.T) {
	s := NewSender(quiet)
	want := func(queued string, endpoints ...Endpoint) {
		t.Helper()
		s.Configure(endpoints)
		var got []string
		for _, w := range s.Status() {
			got = append(got, fmt.Sprint(w.Name, ":", w.Queued))
		}
		if strings.Join(got, " ") != queued {
			t.Errorf("the queues are %v, want %s", got, queued)
		}
	}
	s.Configure([]Endpoint{endpoint("typo")})
	s.Publish(message("a", ""))
	want("1 (new):0 2 (typo):1", endpoint("new"), endpoint("typo"))
	want("1 (new):0 2 (fixed):1", endpoint("new"), endpoint("fixed"))
	want("1 (new):0", endpoint("new"))
}
