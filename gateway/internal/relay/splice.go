package relay

import "golang.org/x/sys/unix"

// splice moves one read's worth through a kernel pipe, by reference to its pages.
// False: nothing was read, and the caller must copy instead.
func (p *Pipe) splice(f, to *flow, want int) bool {
	k := p.loop.pipes.get()
	if k == nil {
		return false
	}
	if want > pipeSize {
		k.grow()
	}
	// A short splice may only mean that the pipe ran out of slots, so the socket counts as readable until EAGAIN.
	n, errno := splice(int(f.fd), k.write, want)
	if n == 0 && errno == 0 { // splice says this at an urgent byte too, so only recv can confirm the end
		p.loop.pipes.put(k)
		return false
	}
	if errno == unix.EAGAIN {
		f.seen = 0
	}
	k.queued = n
	p.moved(f, to, n)
	if !f.got(n, want, errno) {
		p.loop.pipes.put(k)
		return true
	}
	p.loop.pipes.lend(k, f)
	p.flushSpliced(f, to)
	return true
}

func (p *Pipe) flushSpliced(f, to *flow) {
	k := p.loop.pipes.inUse[f.fd]
	n, errno := splice(k.read, int(to.fd), k.queued)
	k.queued -= n
	if errno != 0 { // splice also stops short at a signal, so only EAGAIN promises an edge
		f.sent(to, 0, k.queued, errno)
	} else {
		p.active = p.loop.now
	}
	if k.queued == 0 {
		p.loop.pipes.takeBack(f)
	}
}

const (
	pipeSize      = 2 * maxRead // a pipe has a slot for each page, and a packet takes a slot however small it is
	largePipeSize = 1 << 20     // the default fs.pipe-max-size
	pipesPerLoop  = 16          // beyond this, as when many receivers are slow, flows copy instead
	sparePipes    = 2
)

// SpareDescriptors is how many descriptors a loop may hold that are not sockets.
const SpareDescriptors = 2 + 2*pipesPerLoop

type kernelPipe struct {
	read, write int
	queued      int
	grown       bool
}

// grow lets one splice move more. If the kernel refuses, the pipe works at its old size.
func (k *kernelPipe) grow() {
	if !k.grown {
		k.grown = true
		_, _ = unix.FcntlInt(uintptr(k.write), unix.F_SETPIPE_SZ, largePipeSize)
	}
}

func (k *kernelPipe) close() {
	closeFD(k.read)
	closeFD(k.write)
}

// pipePool owns a loop's kernel pipes. One that holds bytes is never reused.
type pipePool struct {
	free    []*kernelPipe
	inUse   map[int32]*kernelPipe // by the socket that filled them
	count   int
	backoff int // requests to turn down after the kernel refused a pipe
}

func (pp *pipePool) get() *kernelPipe {
	if last := len(pp.free) - 1; last >= 0 {
		k := pp.free[last]
		pp.free = pp.free[:last]
		return k
	}
	if pp.count >= pipesPerLoop {
		return nil
	}
	return pp.open()
}

// open fails when descriptors run out, and past fs.pipe-max-size or fs.pipe-user-pages-soft.
func (pp *pipePool) open() *kernelPipe {
	if pp.backoff > 0 {
		pp.backoff--
		return nil
	}
	var fds [2]int
	if unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
		k := &kernelPipe{read: fds[0], write: fds[1]}
		if _, err := unix.FcntlInt(uintptr(k.write), unix.F_SETPIPE_SZ, pipeSize); err == nil {
			pp.count++
			return k
		}
		k.close()
	}
	pp.backoff = 1024
	return nil
}

func (pp *pipePool) lend(k *kernelPipe, f *flow) { pp.inUse[f.fd], f.spliced = k, true }

// takeBack does nothing if f has no pipe.
func (pp *pipePool) takeBack(f *flow) {
	if f.spliced {
		f.spliced = false
		pp.put(pp.inUse[f.fd])
		delete(pp.inUse, f.fd)
	}
}

func (pp *pipePool) put(k *kernelPipe) {
	if k.queued == 0 && len(pp.free) < sparePipes {
		pp.free = append(pp.free, k)
		return
	}
	k.close()
	pp.count--
}

// drop closes the pipes that no flow holds.
func (pp *pipePool) drop() {
	for _, k := range pp.free {
		k.close()
		pp.count--
	}
	pp.free = nil
}
