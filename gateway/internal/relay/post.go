package relay

import (
	"encoding/binary"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// Post runs f on the loop, in order with earlier posts. Any goroutine may call it; it never blocks.
// After the loop has stopped, f is dropped.
func (l *Loop) Post(f func()) { l.inbox.add(task{nil, f}) }

// PostFor is Post for work that belongs to a: if f panics, a is aborted.
func (l *Loop) PostFor(a Aborter, f func()) { l.inbox.add(task{a, f}) }

// Do runs f on the loop and waits until it has returned or the loop has stopped. A loop must not call it.
func (l *Loop) Do(f func()) {
	ran := make(chan struct{})
	l.Post(func() {
		defer close(ran)
		f()
	})
	select {
	case <-ran:
	case <-l.done:
	}
}

func (l *Loop) call(owner Aborter, f func()) {
	defer l.contain(owner)
	f()
}

type task struct {
	owner Aborter
	run   func()
}

// inbox is the queue of posted tasks, and the eventfd that announces them.
type inbox struct {
	loop  *Loop
	spare []task

	mu    sync.Mutex
	bell  int // -1 once closed
	tasks []task
}

func (in *inbox) open(l *Loop) error {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("create an eventfd: %w", err)
	}
	in.loop, in.bell = l, bell
	// Every write to an eventfd is an edge, so the counter never needs reading.
	if err := l.watch(bell, in, unix.EPOLLIN|unix.EPOLLET); err != nil {
		closeFD(bell)
		return err
	}
	return nil
}

func (in *inbox) add(t task) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.bell < 0 {
		return
	}
	in.tasks = append(in.tasks, t)
	if len(in.tasks) == 1 {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		write(in.bell, one[:])
	}
}

func (in *inbox) Ready(int, Events) {
	in.mu.Lock()
	batch := in.tasks
	in.tasks = in.spare[:0]
	in.mu.Unlock()
	for _, t := range batch {
		in.loop.call(t.owner, t.run)
	}
	clear(batch)
	in.spare = batch
}

func (in *inbox) Abort() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.loop.Close(in.bell)
	in.bell, in.tasks = -1, nil
}
