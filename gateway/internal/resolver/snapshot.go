package resolver

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"mmgate/gateway/internal/mtproto"
)

// A snapshot of the hints, with big-endian integers:
//
//	"mmhints"  version:u8  salt:16  count:u32  count × (place:u64  fingerprint:u64)  crc32:u32
//
// A fingerprint is the start of SHA256(salt + secret), so only a holder of the secret can use it.
//
// A record whose place is placeOfDay has a day for its fingerprint: the hints that follow were
// last used then. The first release skips such a record, and writes none; its hints count from today.
const (
	snapshotMagic   = "mmhints"
	snapshotVersion = 1

	versionAt = len(snapshotMagic)
	saltAt    = versionAt + 1
	countAt   = saltAt + 16
	headerLen = countAt + 4
	recordLen = 16
)

var errDamagedHints = errors.New("read hints: the snapshot is cut short or damaged; delete it, as hints are learnt again")

func fingerprint(salt []byte, secret mtproto.Secret) uint64 {
	var input [countAt - saltAt + len(secret)]byte
	copy(input[copy(input[:], salt):], secret[:])
	sum := sha256.Sum256(input[:])
	return binary.BigEndian.Uint64(sum[:])
}

func appendRecord(b []byte, p place, value uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(p)), value)
}

// WriteTo forgets the hints that are too old and writes a snapshot of the rest, while searches go on.
// It holds clients' addresses but no secret.
func (r *Resolver) WriteTo(w io.Writer) (int64, error) {
	hints := r.settings.Load().hints
	salt := make([]byte, countAt-saltAt)
	_, _ = rand.Read(salt) // never fails
	b := make([]byte, headerLen, headerLen+int(hints.held.Load()+hintDays)*recordLen+crc32.Size)
	copy(b, snapshotMagic)
	b[versionAt] = snapshotVersion
	copy(b[saltAt:], salt)
	hints.expire(today())
	byDay := map[day][]byte{}
	for h, used := range hints.all {
		byDay[used] = appendRecord(byDay[used], h.place, fingerprint(salt, h.secret))
	}
	for _, used := range slices.Sorted(maps.Keys(byDay)) {
		b = append(appendRecord(b, placeOfDay, uint64(used)), byDay[used]...)
	}
	binary.BigEndian.PutUint32(b[countAt:], uint32((len(b)-headerLen)/recordLen))
	n, err := w.Write(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
	if err != nil {
		return int64(n), fmt.Errorf("write hints: %w", err)
	}
	return int64(n), nil
}

// ReadFrom adds the hints of a snapshot, and reads nothing past its end. Call it after Load:
// hints for secrets that are not in the table are dropped. On an error nothing has changed.
func (r *Resolver) ReadFrom(src io.Reader) (int64, error) {
	var buf bytes.Buffer
	if err := readSnapshot(&buf, src); err != nil {
		return int64(buf.Len()), err
	}
	b := buf.Bytes()
	records := b[headerLen : len(b)-crc32.Size]
	if len(records) == 0 {
		return int64(len(b)), nil
	}
	// The map has an entry for each hint and not for each user, of whom there may be far more.
	secrets := make(map[uint64]*mtproto.Secret)
	for record := range slices.Chunk(records, recordLen) {
		secrets[binary.BigEndian.Uint64(record[8:])] = nil
	}
	for secret := range r.secrets.current.Load().all {
		key := fingerprint(b[saltAt:countAt], secret)
		if _, wanted := secrets[key]; wanted {
			secrets[key] = new(secret)
		}
	}
	hints := r.settings.Load().hints
	used := today()
	for ; len(records) > 0; records = records[recordLen:] {
		p, value := place(binary.BigEndian.Uint64(records)), binary.BigEndian.Uint64(records[8:])
		if p == placeOfDay {
			used = day(value)
		} else if secret := secrets[value]; secret != nil {
			hints.putOn(hint{p, *secret}, used)
		}
	}
	hints.expire(today())
	return int64(len(b)), nil
}

// readSnapshot copies one snapshot into buf, which grows only as bytes arrive, and checks it.
func readSnapshot(buf *bytes.Buffer, src io.Reader) error {
	fill := func(n int64) error {
		_, err := io.CopyN(buf, src, n)
		if errors.Is(err, io.EOF) {
			return errDamagedHints
		} else if err != nil {
			return fmt.Errorf("read hints: %w", err)
		}
		return nil
	}
	if err := fill(int64(headerLen)); err != nil {
		return err
	}
	header := buf.Bytes()
	count := int64(binary.BigEndian.Uint32(header[countAt:]))
	switch {
	case string(header[:versionAt]) != snapshotMagic:
		return errDamagedHints
	case header[versionAt] != snapshotVersion:
		return fmt.Errorf("read hints: the snapshot has version %d and this release reads %d; hints are learnt again without it",
			header[versionAt], snapshotVersion)
	case count > maxHints+hintDays:
		return errDamagedHints
	}
	if err := fill(count*recordLen + crc32.Size); err != nil {
		return err
	}
	b, end := buf.Bytes(), buf.Len()-crc32.Size
	if crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return errDamagedHints
	}
	return nil
}
