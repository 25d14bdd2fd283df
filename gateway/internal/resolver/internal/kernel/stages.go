//go:build (amd64 || arm64) && !purego

package kernel

//go:generate go run -C _asm . -out ../stages_amd64.s -stubs ../stages_amd64.go -pkg kernel

// stages are the assembly functions that a kernel is put together from; _asm/main.go describes them.
type stages struct {
	keys, mids func(block, secrets, keys, scratch *uint32)
	aes        func(keys *uint32, counter *byte, out *uint32)
	outer      func(block, mids, digests, out, scratch *uint32)
	inner      innerStages
}

// innerStages holds the inner stage for one group, and perhaps those for two and for three.
type innerStages []func(schedules *uint32, blocks int, mids, digests, scratch *uint32)

// kernels returns a variant of the named kernel for each way to run the inner stage.
func (s stages) kernels(name, needs string, present bool, ways ...innerStages) (variants []*kernel) {
	for _, s.inner = range ways {
		variants = append(variants, &kernel{name: name, needs: needs, missing: !present, opening: s.opening, midstates: s.midstates, hello: s.hello})
	}
	return variants
}

func (s stages) opening(p *Probe, secrets [][4]lanes, _ int) {
	for group := range secrets {
		s.keys(&p.key.words[0], &secrets[group][0][0], &p.digests[group][0][0], &p.scratch[0][0])
	}
	for group := range secrets {
		s.aes(&p.digests[group][0][0], &p.counters[0][0], &p.out[group*GroupLen])
	}
}

func (s stages) midstates(p *Probe, secrets [][4]lanes, _ int) {
	for group := range secrets {
		for i, to := range [...]*state{&p.mids[group].inner, &p.mids[group].outer} {
			block, padded := padBlocks[i], &p.digests[group]
			pad := block.words[15]
			for w := range secrets[group] {
				for lane, word := range &secrets[group][w] {
					padded[w][lane] = word ^ pad
				}
			}
			s.mids(&block.words[0], &padded[0][0], &to[0][0], &p.scratch[0][0])
		}
	}
}

func (s stages) hello(p *Probe, mids []midstates, _ int) {
	for group := 0; group < len(mids); group += len(s.inner) {
		inner := s.inner[min(len(s.inner), len(mids)-group)-1]
		inner(&p.schedules[0][0], len(p.schedules), &mids[group].inner[0][0], &p.digests[group][0][0], &p.scratch[0][0])
	}
	for group := range mids {
		s.outer(&outerBlock.words[0], &mids[group].outer[0][0], &p.digests[group][0][0], &p.out[group*GroupLen], &p.scratch[0][0])
	}
}
