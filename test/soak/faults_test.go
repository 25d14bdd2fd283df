package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

type fault struct {
	name  string
	cause func(*rig)
}

// Each fault returns once the gateway has recovered from it.
var (
	upgrade = fault{"the gateway is upgraded", func(w *rig) { w.upgrades.during(func() { w.Cmd("upgrade") }) }}
	faults  = []fault{
		{"a worker is frozen", (*rig).freezeWorker},
		{"a worker dies", (*rig).killWorker},
		{"the rules are deleted", (*rig).deleteRules},
		{"the disk is full", (*rig).fillDisk},
		{"descriptors run out", (*rig).starve},
		{"the config is reloaded", (*rig).reload},
	}
)

func (w *rig) waitWorker(up float64) {
	w.T.Helper()
	lab.EventuallyEqual(w.T, "the worker's health in both pools", 2*up, func() float64 {
		return w.Metric("mmgate_backend_up", `backend="`+victim+`"`)
	})
}

func (w *rig) freezeWorker() {
	w.victim.Freeze()
	w.waitWorker(0)
	w.victim.Thaw()
	w.waitWorker(1)
}

// killWorker may drop only the worker's own clients: those that come while it is down have the other.
func (w *rig) killWorker() {
	w.workerDies.during(w.victim.Close)
	w.waitWorker(0)
	w.traffic()
	w.victim = fake.NewWorker(w.T, w.Edge.Listen(victim), workerSecrets()...)
	w.waitWorker(1)
}

func (w *rig) deleteRules() {
	count := func() int { return strings.Count(w.Edge.Sh("ip rule"), "sport") }
	before := count()
	w.Edge.Sh(`for i in $(seq ` + fmt.Sprint(before) + `); do ip rule del pref 100 || true; done; nft flush ruleset`)
	lab.EventuallyEqual(w.T, "the number of rules", before, count)
}

func (w *rig) fillDisk() {
	filler := filepath.Join(w.StateDir, "filler")
	block := make([]byte, 64<<10)
	file, err := os.Create(filler)
	lab.Check(w.T, err)
	lab.Eventually(w.T, "the store to fail", func() bool {
		for err = nil; err == nil; {
			_, err = file.Write(block)
		}
		// The store may have room in its log for a long while, unless it is made to grow.
		w.API("POST", "/v1/users", fmt.Sprintf(`{"username":"filler%d"}`, w.fillers.Add(1)))
		return w.Metric("mmgate_store_ok") == 0
	})
	w.traffic()
	file.Close()
	lab.Check(w.T, os.Remove(filler))
	w.WaitMetric(1, "mmgate_store_ok")
}

func (w *rig) starve() {
	pid := w.Pid()
	var limit unix.Rlimit
	lab.Check(w.T, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	w.noDescriptors.during(func() {
		lab.Check(w.T, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
		w.traffic()
		lab.Check(w.T, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
	})
	w.waitWorker(1)
}

func (w *rig) reload() {
	w.Configure(w.config(w.StateDir) + fmt.Sprintf("passing = %q\n", mt.Secret(w.exchanges.Load()+users)))
	w.Cmd("reload")
}
