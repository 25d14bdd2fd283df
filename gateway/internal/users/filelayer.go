package users

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
	"time"

	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// fileLayer keeps the users of the config and the user files in the table, and copies them to the
// store in the background. The copy stands in for a file at fault, reaches older processes, and
// goes into backups. It is guarded by db.mu.
type fileLayer struct {
	env
	db        *db
	table     *table
	processes *processes

	unsaved     backlog
	good        []string // the files that have been read without fault
	goodUnsaved bool
	edits       []record.User // the entries of adopted users that have changed
}

// fileBatch is the most FromFile records in one transaction.
const fileBatch = 5000

// backlog is the accounts whose FromFile record differs from the store's.
type backlog struct {
	accounts []*account
	sorted   bool

	reused map[*account]bool // new customers with an old name, whose quota starts afresh as they are saved
}

func (b *backlog) addReused(a *account) {
	if b.reused == nil {
		b.reused = map[*account]bool{}
	}
	b.reused[a] = true
}

func (b *backlog) add(a *account) {
	if !a.unsaved {
		a.unsaved, b.accounts, b.sorted = true, append(b.accounts, a), false
	}
}

// next goes in the order of the table, so that a batch dirties few pages.
func (b *backlog) next() []*account {
	if !b.sorted {
		slices.SortFunc(b.accounts, func(x, y *account) int { return cmp.Compare(x.Name(), y.Name()) })
		b.sorted = true
	}
	return b.accounts[:min(len(b.accounts), fileBatch)]
}

func (b *backlog) done(batch []*account) {
	for _, a := range batch {
		a.unsaved = false
		delete(b.reused, a)
	}
	if b.accounts = b.accounts[len(batch):]; len(b.accounts) == 0 {
		*b = backlog{}
	}
}

func (l *fileLayer) put(row store.User, now time.Time) {
	l.unsaved.add(l.table.applyUser(row, now))
}

// applyStored takes a FromFile row from the store, if the store, and not this process, decides that layer.
func (l *fileLayer) applyStored(row store.User, now time.Time) {
	a := l.table.account(row.Name)
	switch ours := a.fileRow(); {
	case l.table.loading || l.processes.following, row == adoptedRow(ours.User):
		l.table.applyUser(row, now)
	case row == ours: // whoever wrote it has seen to the quota
		delete(l.unsaved.reused, a)
	case !row.Deleted || !ours.Deleted || row.Restored != ours.Restored:
		l.unsaved.add(a)
	}
}

func (a *account) fileRow() store.User {
	if u := a.layers[store.FromFile]; u != nil {
		return *u
	}
	return store.User{User: record.User{Name: a.Name()}, Layer: store.FromFile, Deleted: true}
}

// mustSave reports whether there is something to save, and this process's sources decide.
func (l *fileLayer) mustSave() bool {
	decides := len(l.processes.others) == 0 || l.processes.self.Serving && !l.processes.following
	return decides && (len(l.unsaved.accounts) > 0 || l.goodUnsaved)
}

// saveBatch writes one batch.
func (l *fileLayer) saveBatch() error {
	var batch []*account
	var yielded []store.User
	var resets []store.Totals
	var last bool
	now := l.now()
	err := l.db.write(func(tx *store.Tx) error {
		if !l.mustSave() { // a newer process may just have come to light
			return nil
		}
		batch, yielded, resets = l.unsaved.next(), nil, nil
		l.record(tx, batch, now)
		for _, a := range batch {
			row := a.fileRow()
			tx.PutUser(&row)
			if l.unsaved.reused[a] {
				reset := presence.QuotaChange{User: &row, Since: now.UnixMicro(), Afresh: true}
				resets = append(resets, reset.Rows(&a.Account, tx.Origin(), now)...)
			}
			if own := a.record(store.Own); own != nil && own.Restored && !row.Deleted && own.Secret == row.Secret {
				yielded = append(yielded, a.tombstone(own, now))
				tx.PutUser(&yielded[len(yielded)-1])
			}
		}
		for i := range resets {
			tx.PutTotals(&resets[i])
		}
		if last = len(batch) == len(l.unsaved.accounts); !last {
			return nil
		}
		note, err := json.Marshal(l.good)
		tx.SetNote(files.GoodFilesNote, string(note))
		return err
	})
	if err != nil {
		return err
	}
	for _, row := range yielded {
		l.table.applyUser(row, now)
	}
	for _, row := range resets {
		l.table.applyTotals(row, now)
	}
	l.table.secrets.publish()
	l.unsaved.done(batch)
	l.goodUnsaved = l.goodUnsaved && !last
	return nil
}

// LastGood returns the users that the file last gave.
func (l *fileLayer) LastGood(path string) (users []record.User) {
	l.db.mu.Lock()
	defer l.db.mu.Unlock()
	for a := range l.table.accounts.peekAll(func(r compact.Record) bool { return r.File() == path }) {
		if u := cmp.Or(a.record(store.FromFile), a.adopted()); u != nil && u.Source == path {
			users = append(users, u.User)
		}
	}
	return users
}

// open fails for a file that has never been good, since then there is nothing to serve
// in its place, and for a source that is lost. A command goes on with that one, so that it can adopt its users.
func (l *fileLayer) open(r *files.Reading) error {
	note, err := l.store.Note(files.GoodFilesNote)
	if err != nil {
		return err
	}
	_ = json.Unmarshal([]byte(note), &l.good) // a new store has no note
	for _, path := range r.Files() {
		if err := r.Errors[path]; err != nil && !slices.Contains(l.good, path) {
			return err
		}
	}
	if !l.offline {
		if err := l.refuseLoss(r); err != nil {
			return err
		}
	}
	return nil
}

func (l *fileLayer) refuseLoss(r *files.Reading) error {
	l.db.mu.Lock()
	defer l.db.mu.Unlock()
	return files.LossError(r.LostSources(l.good, l.table.fileOnly(r)))
}

// fileOnly yields the file users whose secret the store would not go on serving. It may
// leave out those of the files that r names. The caller holds db.mu.
func (t *table) fileOnly(r *files.Reading) iter.Seq[*store.User] {
	unnamed := func(packed compact.Record) bool {
		return packed.HasUser(store.FromFile) && !slices.Contains(r.Files(), packed.File())
	}
	return func(yield func(*store.User) bool) {
		for a := range t.accounts.peekAll(unnamed) {
			u, stored := a.record(store.FromFile), a.stored()
			if u != nil && (stored == nil || stored.Secret != u.Secret) && !yield(u) {
				return
			}
		}
	}
}

// Apply makes the reading the file layer. The store is told later, so that a full disk cannot hold up a revocation.
func (l *fileLayer) Apply(r *files.Reading) (users int, changed bool) {
	l.db.mu.Lock()
	defer l.db.mu.Unlock()
	before := l.table.revision.Load()
	if !l.processes.following {
		l.applyReading(r)
	}
	return int(l.table.users.Load()), l.table.revision.Load() != before
}

func (l *fileLayer) applyReading(r *files.Reading) {
	var lost map[string]int
	if l.offline {
		lost = r.LostSources(l.good, l.table.fileOnly(r))
	}
	if len(lost) == 0 && !slices.Equal(l.good, r.Files()) {
		l.good, l.goodUnsaved = r.Files(), true
	}
	now := l.now()
	l.removeMissing(r, lost, now)
	l.edits = nil
	for _, u := range r.Users {
		l.putEntry(r, u, now)
	}
	l.table.secrets.publish()
	l.table.noteBulkRead(len(r.Users))
	for err := l.db.failure(); err == nil && len(l.unsaved.reused) > 0 && l.mustSave(); {
		err = l.saveBatch() // reported, and tried again once the store works
	}
}

// removeMissing removes the file users that the reading lacks, but for those of the sources in keep.
func (l *fileLayer) removeMissing(r *files.Reading, keep map[string]int, now time.Time) {
	kept := 0
	missing := func(packed compact.Record) bool { return packed.HasRow(store.FromFile) && !r.Has(packed.Name()) }
	for a := range l.table.accounts.peekAll(missing) {
		u := cmp.Or(a.record(store.FromFile), a.adopted())
		if r.Has(a.Name()) || u == nil || keep[u.Source] > 0 {
			continue
		}
		if u.Deleted && a.stored() != nil && slices.Contains(r.Files(), u.Source) {
			kept++
		}
		l.put(a.tombstone(u, now), now)
	}
	if kept > 0 {
		l.log.Warn("adopted users have left their file, and the store goes on serving them; remove them with mmgate user rm", "users", kept)
	}
}

// narrowedExtra marks a FromFile row whose limits come from several entries.
const narrowedExtra = `{"narrowed":true}`

// putEntry puts one of the reading's users in the file layer.
func (l *fileLayer) putEntry(r *files.Reading, u *record.User, now time.Time) {
	row := store.User{User: *u}
	if r.Narrowed[u.Name] {
		row.Extra = narrowedExtra
	}
	if _, packed, ok := l.table.accounts.look(u.Name); ok && packed.HasRow(store.FromFile) {
		if was := packed.FileRow(); was == row || was == adoptedRow(*u) {
			return // nothing has changed, so it stays packed
		}
	}
	a := l.table.account(u.Name)
	old := a.record(store.FromFile)
	if old != nil && old.Extra == narrowedExtra && len(r.Errors) > 0 { // the file at fault may be the one with the limits
		row.User, row.Extra = u.Narrow(&old.User), narrowedExtra
	}
	if was := a.adopted(); was != nil && (a.stored() != nil || was.Secret == u.Secret) {
		if len(r.Errors) > 0 {
			row.User = u.Narrow(&was.User)
		}
		if was.User != row.User {
			l.edits = append(l.edits, row.User)
		}
		return
	}
	if old != nil && *old == row {
		return
	}
	if a.top() == nil && a.HasUsage() && !a.lastHad(&row) {
		l.unsaved.addReused(a)
	}
	l.put(row, now)
}
