package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	sourcePort = 49152
	flagSYN    = 0x02
)

// Packet is a TCP SYN, or the first datagram of a UDP flow. What is left out of it is unknown.
type Packet struct {
	From     netip.Addr
	To       netip.AddrPort
	UDP      bool
	Mark     uint32
	In, Out  *net.Interface
	Outbound bool // this host sends it
	Local    bool // this host is its destination
}

func (p *Packet) is4() bool { return p.From.Is4() || p.To.Addr().Is4() }

func (p *Packet) family() nftables.TableFamily {
	if p.is4() {
		return nftables.TableFamilyIPv4
	}
	return nftables.TableFamilyIPv6
}

func (p *Packet) passes(tables nftables.TableFamily) bool {
	return tables == nftables.TableFamilyINet || tables == p.family()
}

func (p *Packet) protocol() byte {
	if p.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// field returns bytes of a header, or nil if they are not modelled.
func (p *Packet) field(e *expr.Payload) []byte {
	var fields map[uint32][]byte // by offset
	switch {
	case e.Base == expr.PayloadBaseTransportHeader:
		ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, sourcePort), p.To.Port())
		fields = map[uint32][]byte{0: ports, 13: {flagSYN}}
	case e.Base == expr.PayloadBaseNetworkHeader && p.is4():
		fields = map[uint32][]byte{6: {0x40, 0}, 9: {p.protocol()}, 12: p.From.AsSlice(), 16: p.To.Addr().AsSlice()}
	case e.Base == expr.PayloadBaseNetworkHeader:
		fields = map[uint32][]byte{6: {p.protocol()}, 8: p.From.AsSlice(), 24: p.To.Addr().AsSlice()}
	}
	for at, b := range fields {
		if at <= e.Offset && int(e.Offset-at+e.Len) <= len(b) {
			return b[e.Offset-at:][:e.Len]
		}
	}
	return nil
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func (w *walk) meta(key expr.MetaKey) []byte {
	dev := w.In
	if key == expr.MetaKeyOIF || key == expr.MetaKeyOIFNAME {
		dev = w.Out
	}
	switch {
	case key == expr.MetaKeyNFPROTO:
		return []byte{byte(w.family())}
	case key == expr.MetaKeyL4PROTO:
		return []byte{w.protocol()}
	case key == expr.MetaKeyPKTTYPE:
		return []byte{unix.PACKET_HOST}
	case key == expr.MetaKeyMARK && !w.remarked:
		return word(w.Mark)
	case dev != nil && (key == expr.MetaKeyIIF || key == expr.MetaKeyOIF):
		return word(uint32(dev.Index))
	case dev != nil && (key == expr.MetaKeyIIFNAME || key == expr.MetaKeyOIFNAME):
		return append([]byte(dev.Name), make([]byte, unix.IFNAMSIZ)...)[:unix.IFNAMSIZ]
	}
	return nil
}

func (w *walk) conntrack(key expr.CtKey) []byte {
	switch {
	case key == expr.CtKeySTATE:
		return word(expr.CtStateBitNEW)
	case key == expr.CtKeySTATUS, key == expr.CtKeyDIRECTION, key == expr.CtKeyMARK && !w.remarked:
		return word(0)
	}
	return nil
}

// destinationType is one of the kernel's RTN_ values.
func (p *Packet) destinationType() uint32 {
	if p.Local {
		return unix.RTN_LOCAL
	}
	return unix.RTN_UNICAST
}

func (p *Packet) fib(e *expr.Fib) []byte {
	switch {
	case e.ResultADDRTYPE && e.FlagDADDR:
		return word(p.destinationType())
	case e.ResultOIF && e.FlagSADDR && e.FlagPRESENT: // a reverse path filter, which a true client passes
		return []byte{1}
	case e.ResultOIF && e.FlagSADDR && p.In != nil:
		return word(uint32(p.In.Index))
	}
	return nil
}

// load runs an expression that fills a register, and passes over any other.
func (w *walk) load(e expr.Any, regs *registers) {
	switch e := e.(type) {
	case *expr.Immediate:
		regs.put(e.Register, e.Data)
	case *expr.Payload:
		regs.put(e.DestRegister, w.field(e))
	case *expr.Meta:
		if !e.SourceRegister {
			regs.put(e.Register, w.meta(e.Key))
		}
	case *expr.Ct:
		if !e.SourceRegister {
			regs.put(e.Register, w.conntrack(e.Key))
		}
	case *expr.Fib:
		regs.put(e.Register, w.fib(e))
	case *expr.Hash:
		regs.put(e.DestRegister, nil)
	case *expr.Numgen:
		regs.put(e.Register, nil)
	case *expr.Bitwise:
		v := regs.get(e.SourceRegister, int(e.Len))
		if len(e.Mask) != len(v) || len(e.Xor) != len(v) { // a shift
			v = nil
		}
		for i := range v {
			v[i] = v[i]&e.Mask[i] ^ e.Xor[i]
		}
		regs.put(e.DestRegister, v)
	}
}
