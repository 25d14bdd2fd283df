//go:build !(amd64 || arm64) || purego

package ctr

const best = portable

func (s *Stream) xor(_ kernel, dst, src []byte) { s.xorPortable(dst, src) }
