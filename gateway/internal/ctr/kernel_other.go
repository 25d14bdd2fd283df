//go:build !(amd64 || arm64) || purego

package ctr

const supported = portable

func (s *Stream) xor(_ kernel, dst, src []byte) { s.xorPortable(dst, src) }
