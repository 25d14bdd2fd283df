package netsetup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const eventBufferSize = 16 << 10

// A watcher sleeps until the kernel announces a change that may concern us.
type watcher struct {
	sockets []*os.File
	changed chan struct{}
	stopped chan struct{}
	running sync.WaitGroup
}

// startWatcher calls repair after each such change, and again while it fails.
func startWatcher(repair func() bool) (*watcher, error) {
	w := &watcher{changed: make(chan struct{}, 1), stopped: make(chan struct{})}
	err := w.subscribe(unix.NETLINK_ROUTE, affectsRouting,
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watch the routing rules: %w", err)
	}
	// This fails without nftables or the capability, and then we have no tables.
	_ = w.subscribe(unix.NETLINK_NETFILTER, affectsTables, unix.NFNLGRP_NFTABLES)
	w.running.Go(func() { w.run(repair) })
	return w, nil
}

func (w *watcher) stop() {
	close(w.stopped)
	for _, s := range w.sockets {
		_ = s.Close()
	}
	w.running.Wait()
}

func (w *watcher) run(repair func() bool) {
	var retry <-chan time.Time
	for {
		select {
		case <-w.stopped:
			return
		case <-w.changed:
		case <-retry:
		}
		if !w.sleep(settleTime) {
			return
		}
		if retry = nil; !repair() {
			retry = time.After(retryGap)
		}
		if !w.sleep(repairGap) {
			return
		}
	}
}

// sleep returns false if the watcher is stopped meanwhile.
func (w *watcher) sleep(d time.Duration) bool {
	select {
	case <-w.stopped:
		return false
	case <-time.After(d):
		return true
	}
}

func (w *watcher) subscribe(protocol int, concerns func([]byte) bool, groups ...uint32) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	addr := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	for _, group := range groups {
		addr.Groups |= 1 << (group - 1)
	}
	if err := unix.Bind(fd, addr); err != nil {
		_ = unix.Close(fd)
		return err
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	w.sockets = append(w.sockets, socket)
	w.running.Go(func() { w.read(socket, concerns) })
	return nil
}

func (w *watcher) read(socket *os.File, concerns func([]byte) bool) {
	buffer := make([]byte, eventBufferSize)
	for {
		n, err := socket.Read(buffer)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		if err == nil && !concerns(buffer[:n]) {
			continue
		}
		select { // an error is ENOBUFS: events were lost
		case w.changed <- struct{}{}:
		default:
		}
		if err == nil {
			continue
		}
		if running := w.sleep(settleTime); !running {
			return
		}
	}
}

// affectsRouting ignores the churn of containers and routing daemons.
func affectsRouting(events []byte) bool {
	messages, err := syscall.ParseNetlinkMessage(events)
	if err != nil {
		return true
	}
	for _, m := range messages {
		switch {
		case m.Header.Type == unix.RTM_DELRULE:
			return true
		case m.Header.Type == unix.RTM_DELROUTE && len(m.Data) >= unix.SizeofRtMsg:
			if nl.DeserializeRtMsg(m.Data).Table == unix.RT_TABLE_COMPAT { // any table above 255
				return true
			}
		case m.Header.Type == unix.RTM_NEWLINK && len(m.Data) >= unix.SizeofIfInfomsg:
			if nl.DeserializeIfInfomsg(m.Data).Index == loopbackIndex { // taking lo down drops its routes
				return true
			}
		}
	}
	return false
}

// affectsTables relies on each nftables event naming its table.
func affectsTables(events []byte) bool { return bytes.Contains(events, []byte("mmgate_")) }
