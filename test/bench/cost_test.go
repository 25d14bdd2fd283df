package bench

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"mmgate/test/internal/lab"
)

// A cost is in seconds: the CPU of the proxy, of its workers and of the whole machine, and the time.
type cost struct{ cpu, workersCPU, machine, wall float64 }

func (c cost) minus(o cost) cost {
	return cost{c.cpu - o.cpu, c.workersCPU - o.workersCPU, c.machine - o.machine, c.wall - o.wall}
}

func (c cost) divide(n float64) cost {
	return cost{c.cpu / n, c.workersCPU / n, c.machine / n, c.wall / n}
}

// perGigabyte turns the cost of a byte into the figures of cpuRows, in ms.
func (c cost) perGigabyte() []float64 { return []float64{1e12 * c.cpu, 1e12 * c.machine} }

// perStep gives the figures of cpuRows, in µs.
func (c cost) perStep() []float64 { return []float64{1e6 * c.cpu, 1e6 * c.machine} }

func perStep(c cost, err error) ([]float64, error) { return c.perStep(), err }

// subRow starts the label of a row that belongs to the one above.
const subRow = "· "

const (
	wholeMachine = subRow + "whole machine"
	medianDelay  = subRow + "added delay, median, ms"
	p99Delay     = subRow + "added delay, p99, ms"
)

// cpuRows are the proxy's own CPU, which has the target, and the whole machine's.
func cpuRows(label, unit string, g goal) []row {
	return []row{{label + ", CPU " + unit, g}, {wholeMachine, goal{of: g.of, reach: g.reach}}}
}

var began = time.Now()

// read returns running totals, of which only differences mean something.
func (p *proxy) read() cost {
	c := cost{cpu: p.cpu(), workersCPU: p.workersCPU()}
	stat, err := os.ReadFile("/proc/stat")
	lab.Check(p, err)
	c.wall = time.Since(began).Seconds()
	// The kernel samples busy time at its ticks, which a paced load slips between, and counts idle time exactly.
	const idle, iowait, steal, ticksPerSecond = 4, 5, 8, 100
	c.machine = c.wall * float64(strings.Count(string(stat), "\ncpu"))
	fields := strings.Fields(string(stat))
	for _, i := range []int{idle, iowait, steal} {
		ticks, err := strconv.ParseFloat(fields[i], 64)
		lab.Check(p, err)
		c.machine -= ticks / ticksPerSecond
	}
	return c
}

// measure runs work, which returns how many units it did, and gives the cost of one.
func (p *proxy) measure(work func() (float64, error)) (cost, error) {
	runtime.GC()
	p.settle()
	before, start := p.read(), time.Now()
	units, err := work()
	wall := time.Since(start).Seconds()
	p.settle()
	c := p.read().minus(before)
	c.wall = wall
	return c.divide(units), err
}
