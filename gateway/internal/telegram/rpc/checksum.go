package rpc

import "hash/crc32"

// A Checksum is the CRC that a link's frames carry.
type Checksum uint8

// A link starts with CRC32, and changes to CRC32C if both ends agree.
const (
	CRC32 Checksum = iota
	CRC32C
)

var (
	polynomials = [...]uint32{CRC32: crc32.IEEE, CRC32C: crc32.Castagnoli}
	tables      = [...]*crc32.Table{CRC32: crc32.IEEETable, CRC32C: crc32.MakeTable(crc32.Castagnoli)}
)

// Update adds b to a running checksum, which starts at 0.
func (c Checksum) Update(sum uint32, b []byte) uint32 { return crc32.Update(sum, tables[c], b) }

// Join returns the checksum of two runs of bytes from that of each, without
// reading them. The second is n bytes long.
//
// A CRC is a polynomial over GF(2), here with x⁰ in the top bit, and each further
// byte multiplies what came before by x⁸.
func (c Checksum) Join(first, second uint32, n int) uint32 {
	const x8 = 1 << 31 >> 8
	for power := uint32(x8); n > 0; n, power = n>>1, c.multiply(power, power) {
		if n&1 != 0 {
			first = c.multiply(first, power)
		}
	}
	return first ^ second
}

func (c Checksum) multiply(a, b uint32) (product uint32) {
	for polynomial := polynomials[c]; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ polynomial&-(b&1)
	}
	return product
}
