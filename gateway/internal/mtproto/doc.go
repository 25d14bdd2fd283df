// Package mtproto holds the wire formats of Telegram's proxy protocol as pure
// functions: bytes in, values out. Nothing here does I/O, and nothing on a
// client's path allocates.
//
// The layers, outermost first, are FakeTLS records (mode TLS only), obfuscated2,
// a framing, and packets that a proxy cannot read. See
// https://core.telegram.org/mtproto/mtproto-transports.
//
// A server calls [Classify] on the first bytes. For an [Opening] it tries
// secrets with [Open]. For a [Hello] it calls [JoinHello], tries secrets with
// [ClientHello.Verify], answers with [AppendReply], and finds the opening inside
// the records that follow with a [RecordReader].
package mtproto

import "errors"

// ErrShort means that the bytes so far are a good beginning: call again with more.
var ErrShort = errors.New("need more bytes")
