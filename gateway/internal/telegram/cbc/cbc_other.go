//go:build !amd64 || purego

package cbc

const supported = portable

const noKernel = "cbc: only the portable kernel is built"

func (*chain) schedule(*[32]byte, bool) { panic(noKernel) }
func (*Decrypter) decrypt([]byte)       { panic(noKernel) }
func encrypt([]Job, int)                { panic(noKernel) }
