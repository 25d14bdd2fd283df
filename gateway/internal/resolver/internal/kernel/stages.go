//go:build (amd64 || arm64) && !purego

package kernel

//go:generate go run -C _asm . -out ../stages_amd64.s -stubs ../stages_amd64.go -pkg kernel

// stages are the assembly functions that a kernel is put together from; _asm/main.go describes them.
type stages struct {
	keys  func(block, secrets, keys, scratch *uint32)
	aes   func(keys *uint32, counter *byte, out *uint32)
	inner func(schedules *uint32, blocks int, mids, digests, scratch *uint32)
	outer func(block, mids, digests, out, scratch *uint32)
}

func (s stages) kernel(name, needs string, present bool) *kernel {
	return &kernel{name: name, needs: needs, missing: !present, opening: s.opening, hello: s.hello}
}

func (s stages) opening(p *Probe, secrets *[4]lanes, _ int) {
	s.keys(&p.key.words[0], &secrets[0][0], &p.digest[0][0], &p.scratch[0][0])
	s.aes(&p.digest[0][0], &p.counters[0][0], &p.out[0])
}

func (s stages) hello(p *Probe, mids *midstates, _ int) {
	s.inner(&p.schedules[0][0], len(p.schedules), &mids.inner[0][0], &p.digest[0][0], &p.scratch[0][0])
	s.outer(&outerBlock.words[0], &mids.outer[0][0], &p.digest[0][0], &p.out[0], &p.scratch[0][0])
}
