package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
)

// SQLite takes seconds to walk a month of history for 100,000 users. So each finished
// day is also kept as one blob, which a report reads far faster. The
// blob is only a copy: triggers delete it when any release changes a row of that day.
//
// A blob is a sequence of rows. A row is its name, its worker's number, and up, down
// and connects. Numbers are varints, and a string is its length and its bytes. Workers
// are numbered as they first appear, and the name follows the number that first time.

// PackDays packs each day before today that is not packed yet.
func (s *Store) PackDays(ctx context.Context, today Day) error {
	var days []Day
	err := s.read(ctx, func(tx *sql.Tx) (err error) {
		days, err = query(ctx, tx, scanDay, daysWithUsage+" AND day NOT IN (SELECT day FROM packed_days)", 0, int64(today-1))
		return err
	})
	if err != nil {
		return err
	}
	for _, day := range days {
		if err := s.packDay(ctx, day); err != nil {
			return err
		}
	}
	return nil
}

// packDay reads without the write lock, and stores nothing if the day has changed meanwhile.
func (s *Store) packDay(ctx context.Context, day Day) error {
	var rev int64
	p := packer{workers: map[string]int{}}
	err := s.read(ctx, func(tx *sql.Tx) error {
		if err := tx.QueryRowContext(ctx, "SELECT rev FROM meta").Scan(&rev); err != nil {
			return err
		}
		return eachRow(ctx, tx, day, "", p.add)
	})
	if err != nil {
		return err
	}
	// The blob goes into the log and then into the file. Usage needs a disk's last room more.
	_, free, err := s.room()
	if err != nil || free < 2*int64(len(p.blob))+maxReserve {
		return s.explain(err)
	}
	if err := s.writable(); err != nil {
		return err
	}
	_, err = s.writer.ExecContext(context.WithoutCancel(ctx),
		"REPLACE INTO packed_days SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM usage WHERE day = ?1 AND +rev > ?3)", int64(day), p.blob, rev)
	return s.explain(err)
}

type packer struct {
	blob    []byte
	workers map[string]int
}

func (p *packer) add(u Usage) {
	p.putString(u.Name)
	number, known := p.workers[u.Worker]
	if !known {
		number = len(p.workers)
		p.workers[u.Worker] = number
	}
	p.putNumber(int64(number))
	if !known {
		p.putString(u.Worker)
	}
	p.putNumber(u.Up)
	p.putNumber(u.Down)
	p.putNumber(u.Connects)
}

func (p *packer) putNumber(n int64) { p.blob = binary.AppendUvarint(p.blob, uint64(n)) }

func (p *packer) putString(s string) {
	p.putNumber(int64(len(s)))
	p.blob = append(p.blob, s...)
}

// eachPackedRow calls fn for each row of a day, if it is packed. The rows' strings are parts of one large one.
func eachPackedRow(ctx context.Context, tx *sql.Tx, day Day, fn func(Usage)) (packed bool, err error) {
	var blob []byte
	err = tx.QueryRowContext(ctx, "SELECT rows FROM packed_days WHERE day = ?", int64(day)).Scan(&blob)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	in := unpacker{blob: blob, text: string(blob)}
	var workers []string
	for in.at < len(blob) {
		u := Usage{Day: day, Name: in.string()}
		number := in.number()
		if number == int64(len(workers)) {
			workers = append(workers, in.string())
		}
		u.Up, u.Down, u.Connects = in.number(), in.number(), in.number()
		if in.broken || number < 0 || number >= int64(len(workers)) {
			return true, fmt.Errorf("the packed history of %v cannot be read", day)
		}
		u.Worker = workers[number]
		fn(u)
	}
	return true, nil
}

type unpacker struct {
	blob   []byte
	text   string // the same bytes, from which strings are cut without a copy
	at     int
	broken bool
}

func (in *unpacker) number() int64 {
	n, size := binary.Uvarint(in.blob[in.at:])
	if size <= 0 {
		in.broken = true
		return 0
	}
	in.at += size
	return int64(n)
}

func (in *unpacker) string() string {
	length := in.number()
	if length < 0 || length > int64(len(in.text)-in.at) {
		in.broken = true
		return ""
	}
	in.at += int(length)
	return in.text[in.at-int(length) : in.at]
}
