package proxyhdr

import (
	"errors"
	"net/netip"
)

// Spectrum's Simple Proxy Protocol is a magic number, then the block of a v2
// header for IPv6.
const (
	spectrumMagic = "\x56\xec"
	// SpectrumLen is the size of Spectrum's header.
	SpectrumLen = len(spectrumMagic) + ipv6BlockLen
)

var errCut = errors.New("the datagram ends inside its PROXY header")

// FormOf tells by its signature which header a datagram begins with.
//
// Spectrum's signature is two bytes, which one payload in 65,536 spells by
// chance. Where a flow has its header on the first datagram alone, take a later
// Spectrum for None.
func FormOf(datagram []byte) Form {
	switch n := len(datagram); {
	case n >= len(v2Signature) && mayBegin(datagram, v2Signature):
		return V2
	case n >= SpectrumLen && mayBegin(datagram, spectrumMagic):
		return Spectrum
	case n >= len(v1Signature) && mayBegin(datagram, v1Signature):
		return V1
	}
	return None
}

// ParseDatagram reads a datagram's header, of any form; datagram[n:] is payload.
// The error is ErrNoHeader when all of it is payload, and never ErrShort. Only
// a v1 line allocates.
func ParseDatagram(datagram []byte) (h Header, n int, err error) {
	switch FormOf(datagram) {
	case None:
		return Header{}, 0, ErrNoHeader
	case Spectrum:
		h.Form = Spectrum
		h.Source, h.Dest = readBlock(datagram[len(spectrumMagic):], 16)
		return h, SpectrumLen, nil
	}
	h, n, err = Parse(datagram)
	if err != nil && errors.Is(err, ErrShort) {
		err = errCut
	}
	return h, n, err
}

// AppendSpectrum appends the header that Spectrum wants before each reply: the
// one it sent, with the client still as the source.
func AppendSpectrum(b []byte, source, dest netip.AddrPort) []byte {
	return appendBlock(append(b, spectrumMagic...), source, dest, 16)
}
