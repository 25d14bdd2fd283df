// Package handshake says what a client's first bytes amount to. The bytes so far go in, and "need
// more", a user, a server name or a stranger comes out. It does no I/O and reads no clock.
package handshake

import (
	"errors"
	"net/netip"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/sni"
)

// Verdict is what the bytes so far amount to.
type Verdict uint8

// The verdicts.
const (
	NeedMore Verdict = iota // call again with more bytes
	Stranger                // not MTProto, so no secret was tried; or no server name
	NoUser                  // a whole handshake that fits no secret
	NeedScan                // no likely secret fits: submit Result.Query to the resolver
	User                    // Result.Search.Secret fits
	Named                   // a TLS hello for Result.Name
)

// Result is a verdict and what goes with it.
type Result struct {
	Verdict Verdict
	Query   resolver.Handshake // refers to the input or the scratch buffer
	Search  resolver.Result
	Name    string
}

// Searcher tries the secrets that are likely to fit. *resolver.Searcher is one.
type Searcher interface {
	Try(resolver.Handshake) resolver.Result
}

// Identify looks for the user in all that a client has sent. scratch is as for Hello.
func Identify(input, scratch []byte, from netip.Addr, modes mtproto.Mode, users Searcher) Result {
	r := Result{Query: resolver.Handshake{From: from}}
	switch mtproto.Classify(input, modes) {
	case mtproto.NeedMore:
		return Result{Verdict: NeedMore}
	case mtproto.Stranger:
		return Result{Verdict: Stranger}
	case mtproto.Opening:
		r.Query.Kind, r.Query.Bytes = resolver.Opening, input[:mtproto.HeaderLen]
	case mtproto.Hello:
		r.Query.Kind = resolver.Hello
		r.Query.Bytes, _ = Hello(input, scratch)
	}
	r.Search = users.Try(r.Query)
	switch r.Search.Verdict {
	case resolver.Found:
		r.Verdict = User
	case resolver.NeedsScan:
		r.Verdict = NeedScan
	default:
		r.Verdict = NoUser
	}
	return r
}

// ServerName returns Named, NeedMore or Stranger. final says that no more bytes will come.
func ServerName(input []byte, final bool) Result {
	name, err := sni.ServerName(input)
	switch {
	case err == nil:
		return Result{Verdict: Named, Name: name}
	case errors.Is(err, sni.ErrShort) && !final:
		return Result{Verdict: NeedMore}
	default:
		return Result{Verdict: Stranger}
	}
}

// Hello returns the ClientHello that Identify has seen, as one record, and how much of the input it
// takes. A hello that came in several records is joined in the second half of scratch.
func Hello(input, scratch []byte) (mtproto.ClientHello, int) {
	hello, n, _ := mtproto.JoinHello(scratch[len(scratch)/2:], input) // Classify has accepted it
	return hello, n
}

// State is how far a user's handshake has got.
type State struct {
	Secret   mtproto.Secret
	FakeTLS  bool
	Answered bool // the ServerHello is sent, and all later input is to pass through Unwrap
	Opened   bool // Session is set, and the input begins with its obfuscated2 opening
	Session  mtproto.Session
	Records  mtproto.RecordReader
}

// Unwrap removes the headers of FakeTLS records, in place. Before the hello is answered it changes nothing.
func (s *State) Unwrap(b []byte) ([]byte, error) {
	if !s.Answered {
		return b, nil
	}
	n, err := s.Records.Strip(b)
	return b[:n], err
}

// Open reads the obfuscated2 opening with which input begins. It returns User, NeedMore, or NoUser if
// the opening was not made with s.Secret.
func (s *State) Open(input []byte) Verdict {
	if len(input) < mtproto.HeaderLen {
		return NeedMore
	}
	s.Session, s.Opened = mtproto.Open((*mtproto.Header)(input), s.Secret)
	if !s.Opened {
		return NoUser
	}
	return User
}
