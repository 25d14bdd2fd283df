package relay

// windowState says who sizes the receive buffer of a flow's socket.
//
//	untouched -(bulk, far sender)->  leftToKernel
//	untouched -(bulk, near sender)-> fixed -(very fast, near receiver)-> released
//	                                 fixed -(very fast, far receiver)->  fixedForGood
type windowState uint8

const (
	untouched windowState = iota
	leftToKernel
	fixed
	fixedForGood
	released
)

const (
	// A fixed buffer makes the sender wait for our window updates. On one host its sending then runs
	// on our core, which adds 40% to the CPU of a stream that nothing else slows. So a flow is released
	// after this many of SendQueue's batches. One would not do: the kernel of a receiver that has
	// stopped reading can take that much by itself.
	batchesUntilRelease = 2
	// releasedPerLoop bounds the flows that can hold megabytes when they stall.
	releasedPerLoop = 16
)

// fitWindow follows a read from f that goes to the socket of to.
func (p *Pipe) fitWindow(f, to *flow) {
	switch {
	case f.window == untouched && f.out.isBulk():
		f.window = leftToKernel
		if isNear(int(f.fd)) {
			f.window = fixed
			setReceiveBuffer(int(f.fd), nearReceiveBuffer)
		}
	case f.window == fixed && f.out.batches >= batchesUntilRelease && p.loop.released < releasedPerLoop:
		f.window = fixedForGood
		if isNear(int(to.fd)) {
			f.window = released
			p.loop.released++
			releaseReceiveBuffer(int(f.fd))
			limitUnsent(int(to.fd), 0)
		}
	}
}
