package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize leaves room for a large revocation list.
const maxFileSize = 32 << 20

// File is a PEM file that the config names.
type File struct {
	Path   string
	Origin string // where the config names it, such as "mmgate.toml:7: tls.certs.key"
}

// Pair is a certificate with its chain, and its private key. The two may be one file.
type Pair struct{ Cert, Key File }

func (f File) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s %w", f.Origin, f.Path, fmt.Errorf(format, args...))
}

func (f File) read() ([]byte, error) {
	file, err := os.OpenFile(f.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a FIFO would wait
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("not a regular file of at most %d MiB", maxFileSize>>20)
	}
	return io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileSize), unicode.BOMOverride(transform.Nop)))
}

// blocks returns the file's PEM blocks whose type ends in kind. There is at least one.
func (f File) blocks(kind string) ([]*pem.Block, error) {
	text, err := f.read()
	if err != nil {
		if detail, ok := errors.AsType[*fs.PathError](err); ok {
			err = detail.Err
		}
		return nil, f.errorf("cannot be read: %w; check the path, and that the gateway's user may read it", err)
	}
	var found []*pem.Block
	var others []string
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			found = append(found, block)
		} else {
			others = append(others, block.Type)
		}
	}
	switch {
	case len(found)+len(others) < bytes.Count(text, []byte("-----BEGIN")): // pem.Decode skips such a block
		return nil, f.errorf("has a PEM block that is cut short or damaged; copy the file again, with its line breaks and no indentation")
	case len(found) > 0:
		return found, nil
	case len(others) > 0:
		return nil, f.errorf("has a %.40q but no %q; name the right file", others[0], kind)
	}
	return nil, f.errorf("is not a PEM file, as it has no -----BEGIN %s----- line; name the right file, or convert it with openssl", kind)
}

// Certificates reads every certificate in the file.
func (f File) Certificates() ([]*x509.Certificate, error) {
	return parseBlocks(f, "CERTIFICATE", x509.ParseCertificate)
}

// RevocationLists reads every certificate revocation list in the file.
func (f File) RevocationLists() ([]*x509.RevocationList, error) {
	return parseBlocks(f, "X509 CRL", x509.ParseRevocationList)
}

func parseBlocks[T any](f File, kind string, parse func([]byte) (T, error)) ([]T, error) {
	blocks, err := f.blocks(kind)
	if err != nil {
		return nil, err
	}
	parsed := make([]T, len(blocks))
	for i, block := range blocks {
		parsed[i], err = parse(block.Bytes)
		if err != nil {
			return nil, f.errorf("has a bad %s block (number %d): %w; have it issued again", kind, i+1, err)
		}
	}
	return parsed, nil
}

// load reads both files, and checks that they belong together.
func (p Pair) load() (*tls.Certificate, error) {
	chain, err := p.Cert.Certificates()
	if err != nil {
		return nil, err
	}
	keys, err := p.Key.blocks("PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	key := keys[0]
	if strings.Contains(key.Type+key.Headers["Proc-Type"], "ENCRYPTED") {
		return nil, p.Key.errorf("has a passphrase; write a copy without one: openssl pkey -in OLD -out NEW")
	}
	var chainText []byte
	for _, c := range chain {
		chainText = append(chainText, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	cert, err := tls.X509KeyPair(chainText, pem.EncodeToMemory(key))
	if err != nil {
		return nil, p.Key.errorf("is not the key of the first certificate in %s (%w); name the matching key, and put the host's own certificate before its chain",
			p.Cert.Path, err)
	}
	cert.Leaf = chain[0]
	return &cert, nil
}

// checkDates returns an error if clients would refuse the certificate for its dates.
func (p Pair) checkDates(leaf *x509.Certificate, now time.Time) error {
	switch {
	case now.After(leaf.NotAfter):
		return p.Cert.errorf("expired on %s; renew it", formatTime(leaf.NotAfter))
	case now.Before(leaf.NotBefore):
		return p.Cert.errorf("is not valid until %s; check this host's clock", formatTime(leaf.NotBefore))
	}
	return nil
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// Names returns the server names of a certificate in lower case, or else its common name.
func Names(leaf *x509.Certificate) []string {
	names := slices.Clone(leaf.DNSNames)
	if len(names) == 0 && leaf.Subject.CommonName != "" {
		names = append(names, leaf.Subject.CommonName)
	}
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	return names
}

// version differs whenever a pair's files may have changed. Stat follows symbolic links, so it also
// differs when one has been pointed elsewhere.
type version [2]struct {
	device, inode     uint64
	size              int64
	modified, changed syscall.Timespec
}

func (p Pair) version() (v version) {
	for i, path := range []string{p.Cert.Path, p.Key.Path} {
		var s syscall.Stat_t
		err := syscall.Stat(path, &s)
		if err == nil {
			v[i].device, v[i].inode, v[i].size, v[i].modified, v[i].changed = s.Dev, s.Ino, s.Size, s.Mtim, s.Ctim
		}
	}
	return v
}
