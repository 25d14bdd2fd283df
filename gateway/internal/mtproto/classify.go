package mtproto

import "bytes"

// Flight is what a connection's first bytes amount to.
type Flight uint8

// The verdicts of Classify.
const (
	NeedMore Flight = iota // call again with more; never with MaxHelloWire bytes or more
	Hello                  // a whole ClientHello that may be a user's: JoinHello succeeds
	Opening                // HeaderLen bytes that may be a user's: try Open
	Stranger               // no secret can fit, so do not wait and do not search
)

func (f Flight) String() string {
	return [...]string{"need more", "hello", "opening", "stranger"}[f]
}

// Classify judges all the bytes that a connection has sent so far, for a server of the given modes.
//
// An obfuscated2 opening is random, so it can look like any protocol. Bytes are
// taken for another protocol only on a pattern whose odds are below 2^-28. The
// exception is a TLS record header in fewer bytes than an opening has, since
// clients send an opening in one piece.
func Classify(b []byte, modes Mode) Flight {
	scan, err := scanHello(b)
	switch {
	case err == nil && modes.Has(TLS):
		return Hello
	case err == ErrShort && modes.Has(TLS): //nolint:errorlint // never wrapped
		return NeedMore
	case !modes.Has(Classic|Secure) || scan.size > 0 || isText(b):
		return Stranger
	case len(b) >= HeaderLen:
		return Opening
	case len(b) >= RecordHeaderLen && startsLikeTLS(b):
		return Stranger
	}
	return NeedMore
}

// startsLikeTLS reports whether b agrees, as far as it goes, with a TLS record's type and version.
func startsLikeTLS(b []byte) bool {
	return (len(b) < 1 || b[0] >= recordChangeCipher && b[0] <= recordData) &&
		(len(b) < 2 || b[1] == 3) &&
		(len(b) < 3 || b[2] <= 4)
}

// isText reports whether b begins a text protocol such as HTTP.
func isText(b []byte) bool {
	// A random byte is text 98 times in 256, so either run has odds below 2^-32.
	const longRun, lineRun = 24, 14
	run := 0
	for run < min(len(b), longRun) && (b[run] >= ' ' && b[run] <= '~' || b[run] == '\r' || b[run] == '\n' || b[run] == '\t') {
		run++
	}
	if run == longRun || run >= lineRun && bytes.Contains(b[:run], []byte("\r\n")) {
		return true
	}
	if run < 4 || run < len(b) {
		return false
	}
	switch string(b[:4]) {
	case "GET ", "HEAD", "POST", "PUT ", "OPTI", "CONN", "DELE", "PATC", "TRAC", "PRI ", "SSH-", "PROX":
		return true
	}
	return false
}
