package relay

import "golang.org/x/sys/unix"

// splice moves one read's worth through a kernel pipe, by reference to its pages.
// False: no pipe is to be had, and nothing was read.
func (p *Pipe) splice(f, to *flow, want int) bool {
	pool := &p.loop.pipes
	in := pool.get()
	out := in
	if in != nil && f.framing != nil {
		if out = pool.getFramed(f.framing); out == nil {
			pool.put(in)
		}
	}
	if out == nil {
		return false
	}
	// A short splice may only mean that the pipe ran out of slots, so the socket counts as readable until EAGAIN.
	n, errno := splice(int(f.fd), in.write, want)
	in.queued = n
	if out != in {
		if !pool.frame(in, out, f.framing) {
			f.state, f.failed = ended, true
		}
		pool.put(in)
	}
	p.moved(f, out.queued)
	if !f.got(n, want, errno) || f.state != open {
		pool.put(out)
		return true
	}
	f.spliced = out
	p.flushSpliced(f, to)
	return true
}

func (p *Pipe) flushSpliced(f, to *flow) {
	k := f.spliced
	n, errno := splice(k.read, int(to.fd), k.queued)
	k.queued -= n
	if errno != 0 { // splice also stops short at a signal, so only EAGAIN promises an edge
		f.sent(to, 0, k.queued, errno)
	} else {
		p.active = p.loop.now
	}
	if k.queued == 0 {
		f.spliced = nil
		p.loop.pipes.put(k)
	}
}

// frame moves all of in to out, with a header before each body.
func (pp *pipePool) frame(in, out *kernelPipe, fr *Framing) bool {
	for in.queued > 0 {
		body := min(in.queued, frameBodyMax)
		out.queued += frameHeaderLen + body
		if body == frameBodyMax {
			if !tee(pp.stencil.read, out.write, frameHeaderLen) { // unlike write, tee needs no new page
				return false
			}
		} else if h := fr.header(body); !write(out.write, h[:]) {
			return false
		}
		if n, _ := splice(in.read, out.write, body); n != body {
			return false
		}
		in.queued -= body
	}
	return true
}

const (
	// A pipe's size is a number of slots, one per page or packet. An input pipe has half the slots
	// of a framed one, so its content always fits there together with the headers.
	inputPipeSize  = 512 << 10
	framedPipeSize = 1 << 20

	pipesPerLoop = 16 // beyond this, as when many receivers are slow, flows copy instead
	sparePipes   = 2  // of each size
)

// SpareDescriptors is how many descriptors a loop may hold that are not sockets.
const SpareDescriptors = 2 + 2*(pipesPerLoop+1)

type kernelPipe struct {
	read, write int
	queued      int
	framed      bool
}

func (k *kernelPipe) close() {
	closeFD(k.read)
	closeFD(k.write)
}

// pipePool owns a loop's kernel pipes. One that holds bytes is never reused.
type pipePool struct {
	input, framed []*kernelPipe
	count         int
	backoff       int // requests to turn down after the kernel refused a pipe

	stencil *kernelPipe // holds the header of a full frame, for good
	framing Framing
}

func (pp *pipePool) get() *kernelPipe { return pp.take(&pp.input, inputPipeSize) }

func (pp *pipePool) getFramed(fr *Framing) *kernelPipe {
	if pp.stencil == nil {
		k := pp.open(unix.Getpagesize())
		if k == nil {
			return nil
		}
		if h := fr.header(frameBodyMax); !write(k.write, h[:]) {
			k.close()
			return nil
		}
		pp.stencil, pp.framing = k, *fr
	}
	if pp.framing != *fr {
		return nil
	}
	return pp.take(&pp.framed, framedPipeSize)
}

func (pp *pipePool) take(free *[]*kernelPipe, size int) *kernelPipe {
	if last := len(*free) - 1; last >= 0 {
		k := (*free)[last]
		*free = (*free)[:last]
		return k
	}
	if pp.count >= pipesPerLoop {
		return nil
	}
	k := pp.open(size)
	if k != nil {
		pp.count++
	}
	return k
}

// open fails when descriptors run out, and past fs.pipe-max-size or fs.pipe-user-pages-soft.
func (pp *pipePool) open(size int) *kernelPipe {
	if pp.backoff > 0 {
		pp.backoff--
		return nil
	}
	var fds [2]int
	if unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
		k := &kernelPipe{read: fds[0], write: fds[1], framed: size == framedPipeSize}
		// The slot arithmetic above is for 4 KiB pages; larger pages need more bytes for as many slots.
		if _, err := unix.FcntlInt(uintptr(k.write), unix.F_SETPIPE_SZ, size*(unix.Getpagesize()>>12)); err == nil {
			return k
		}
		k.close()
	}
	pp.backoff = 1024
	return nil
}

func (pp *pipePool) put(k *kernelPipe) {
	if k == nil {
		return
	}
	free := &pp.input
	if k.framed {
		free = &pp.framed
	}
	if k.queued == 0 && len(*free) < sparePipes {
		*free = append(*free, k)
		return
	}
	k.close()
	pp.count--
}

// drop closes the pipes that no flow holds.
func (pp *pipePool) drop() {
	for _, k := range append(pp.input, pp.framed...) {
		k.close()
		pp.count--
	}
	if pp.stencil != nil {
		pp.stencil.close()
	}
	pp.input, pp.framed, pp.stencil = nil, nil, nil
}
