package datagram

import "mmgate/gateway/internal/reason"

// Bounds end a flow by counting its datagrams, as nginx's proxy_requests and proxy_responses do.
// The zero Bounds leave it to fall idle.
type Bounds struct {
	Requests uint32 // after this many, the client's next request opens a new flow; 0 is no bound

	// With EndsAnswered, the flow ends once it has had Responses replies for each request, and all of its Requests.
	Responses    uint32
	EndsAnswered bool
}

// Counts are the datagrams so far of a flow that has Bounds.
type Counts struct {
	Requests, Responses uint64
	Full                bool // it takes no more requests, and only waits for replies
}

// counter is guarded by its flow's mu.
type counter struct {
	Bounds
	seen   Counts
	unsent int // requests that are counted, and not yet forwarded
}

// newCounter returns nil for no bounds, so that other flows pay nothing.
func newCounter(b Bounds) *counter {
	if b == (Bounds{}) {
		return nil
	}
	if b.EndsAnswered && b.Responses == 0 && b.Requests == 0 { // the first request leaves nothing to wait for
		b.Requests = 1
	}
	return &counter{Bounds: b}
}

// takeRequest counts a request, unless the flow is full. Counting comes before forwarding, so that
// the owner cannot end the flow as answered while another loop holds a request for it.
func (f *flow) takeRequest() bool {
	c := f.counter
	if c == nil {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.seen.Full {
		return false
	}
	c.unsent++
	c.seen.Requests++
	c.seen.Full = c.Requests > 0 && c.seen.Requests >= uint64(c.Requests)
	return true
}

func (f *flow) isFull() bool {
	if f.counter == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counter.seen.Full
}

// endIfAnswered may be called on any loop, which is that of s.
func (f *flow) endIfAnswered(s *Socket) {
	c := f.counter
	if c == nil || !c.EndsAnswered {
		return
	}
	f.mu.Lock()
	answered := c.unsent == 0 && (c.seen.Full || c.Requests == 0) && c.seen.Responses >= c.seen.Requests*uint64(c.Responses)
	c.seen.Full = c.seen.Full || answered
	f.mu.Unlock()
	switch {
	case !answered:
	case s.loop == f.owner.loop:
		f.end(reason.None)
	default:
		f.owner.loop.PostFor(f, func() { f.end(reason.None) })
	}
}

// awaitsAnswers reports whether the flow is to end by its replies, which after a refusal will not all come.
func (f *flow) awaitsAnswers() bool { return f.counter != nil && f.counter.EndsAnswered }
