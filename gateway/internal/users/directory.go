// Package users knows who exists. It joins three packages: files, where some users come
// from; presence, which holds their connections to their limits; and store, which keeps them.
//
// A Directory is the store's content in memory, and has one part for each job:
//
//	table      each name's records, and the one in force
//	accounts   the table's memory, in which idle users are packed
//	db         transactions, and the health of the store
//	editor     changes by commands and by the API
//	fileLayer  the users of the config and the user files
//	flusher    usage on its way to the store
//	Replica    what a fleet drives
//	processes  the gateways on the store, of which an upgrade has two
//
// Event loops call only BySecret and package presence, which never wait for the store.
//
// Locks, outermost first: editor.changing, flusher.flushing or the files.Watcher's; db.mu;
// accounts.mu; a presence.Account's; and db.health.
package users

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync"
	"time"

	"mmgate/gateway/internal/gcpolicy"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Options says where a Directory's users come from.
type Options struct {
	Path    string // the store; created if it is missing
	Sources files.Sources
	Secrets SecretFeed // may be nil
	Log     *slog.Logger

	// Offline is for a command on a stopped host: it admits nobody, and is not
	// listed among the store's processes.
	Offline bool

	// Partial, with Offline, lets users be read as they are needed. See LoadAll.
	Partial bool

	now func() time.Time // for tests
}

// SecretFeed is told which secrets belong to a user, and their domains. Calls do not overlap.
type SecretFeed interface {
	Load(all iter.Seq2[mtproto.Secret, string])
	Set(secret mtproto.Secret, domain string)
	Remove(mtproto.Secret)
}

// env is what every part of a Directory is given.
type env struct {
	store   *store.Store
	tracker *presence.Tracker
	log     *slog.Logger
	now     func() time.Time
	offline bool
}

// Directory holds every user. Its methods may be called from any goroutine.
type Directory struct {
	env
	db        *db
	table     *table
	editor    *editor
	fileLayer *fileLayer
	watcher   *files.Watcher
	flusher   *flusher
	processes *processes
	replica   *Replica

	stop context.CancelFunc
	done sync.WaitGroup
}

// newDirectory connects the parts.
func newDirectory(s *store.Store, opts Options) *Directory {
	e := env{store: s, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), now: opts.now, offline: opts.Offline}
	if e.now == nil {
		e.now = time.Now
	}
	e.tracker = presence.NewTracker(e.now)
	d := &Directory{env: e}
	d.table = &table{env: e, accounts: newAccounts(e.tracker)}
	d.table.secrets.accounts = d.table.accounts
	d.db = &db{env: e, table: d.table, cursor: store.Everything, onChanges: d.applyChanges}
	d.editor = &editor{env: e, db: d.db, table: d.table, loadAll: d.LoadAll}
	d.processes = &processes{env: e, db: d.db}
	d.fileLayer = &fileLayer{env: e, db: d.db, table: d.table, processes: d.processes}
	d.watcher = files.NewWatcher(d.fileLayer, e.log, e.offline)
	d.flusher = &flusher{env: e, db: d.db, table: d.table}
	d.replica = &Replica{env: e, db: d.db, table: d.table, editor: d.editor, processes: d.processes}
	d.SetWildcard("")
	d.processes.onResume = d.watcher.Invalidate
	return d
}

// Open loads the store and the sources. From then on limits hold and usage is
// flushed, but the user files stay another process's business until Start.
func Open(opts Options) (*Directory, error) {
	s, err := store.Open(opts.Path)
	if err != nil {
		return nil, err
	}
	d := newDirectory(s, opts)
	if err := d.load(opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	if !d.offline {
		d.db.refillReserve()
		d.done.Go(func() { d.run(ctx) })
		d.done.Go(func() { d.tracker.Run(ctx) })
		d.done.Go(func() { d.flusher.runNetworks(ctx) })
		d.done.Go(func() { d.watcher.Run(ctx) })
		d.done.Go(func() { d.runEdits(ctx) })
		d.done.Go(func() { d.runPacking(ctx) })
		d.done.Go(func() { d.db.packHistory(ctx) })
	}
	return d, nil
}

func (d *Directory) load(opts Options) error {
	if err := d.tracker.LoadResetDays(d.store); err != nil {
		return err
	}
	d.table.loading = true
	loadStore := sync.OnceValue(d.loadStore)
	if opts.Partial && len(opts.Sources.Files) == 0 { // files may list everyone
		loadStore = sync.OnceValue(d.loadFileUsers)
	}
	var meanwhile sync.WaitGroup
	meanwhile.Go(func() { _ = loadStore() })
	r := files.Load(context.Background(), opts.Sources, func(path string) []record.User {
		_ = loadStore() // its error is returned below
		return d.fileLayer.LastGood(path)
	})
	meanwhile.Wait()
	if err := loadStore(); err != nil {
		return err
	}
	d.table.loading = false
	d.table.noteBulkRead(d.Len())
	if err := d.fileLayer.open(r); err != nil {
		return err
	}
	d.watcher.Apply(r)
	if err := d.processes.enter(); err != nil {
		return err
	}
	gcpolicy.HoldingUsers(d.Len()) // before the feed makes its own garbage
	d.table.secrets.attach(opts.Secrets)
	return nil
}

// Start says that this process serves. Its sources now decide the file users
// of older processes too. A successor that fails before Start changes nothing for them.
func (d *Directory) Start() {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	d.processes.self.Serving = true
	d.processes.refresh()
	d.db.started = true
}

// lastTries is how often Close waits for a store that another program has locked.
const lastTries = 3

// Close flushes usage and closes the store. Release every lease first.
func (d *Directory) Close() error {
	d.stop()
	d.done.Wait()
	d.tracker.Wait()
	d.flusher.saveNetworks()
	err := d.FlushForHandover()
	for try := 1; try < lastTries && errors.Is(err, store.ErrBusy); try++ {
		err = d.FlushForHandover()
	}
	return errors.Join(err, d.store.Close())
}

// Store returns the store, for reports and backups.
func (d *Directory) Store() *store.Store { return d.store }

// Prepare reads new sources and changes nothing. Calling commit puts them in force.
func (d *Directory) Prepare(s files.Sources) (commit func(), err error) {
	r := files.Load(context.Background(), s, d.fileLayer.LastGood)
	if err := r.Err(); err != nil {
		return nil, err
	}
	if err := d.fileLayer.refuseLoss(r); err != nil {
		return nil, err
	}
	return func() { d.watcher.Apply(r) }, nil
}

// applyChanges hands rows from the store to the parts that they concern. The caller holds db.mu.
func (d *Directory) applyChanges(c *store.Changes) {
	d.processes.apply(c.Processes)
	d.applyRows(c.Users, c.Totals)
	d.table.secrets.publish()
}

func (d *Directory) applyRows(users []store.User, totals []store.Totals) {
	now := d.now()
	for i := range totals {
		d.table.applyTotals(totals[i], now)
	}
	for i := range users {
		if u := users[i]; u.Layer == store.FromFile {
			d.fileLayer.applyStored(u, now)
		} else {
			d.table.applyUser(u, now)
		}
	}
}

// StoreHealth returns why changes are refused, or nil. Unlike StoreError it also
// reports a full disk on which usage is still being written.
func (d *Directory) StoreHealth() error { return cmp.Or(d.StoreError(), d.store.Full()) }

// catchUp reads what commands and other processes have written. The caller holds db.mu.
func (d *Directory) catchUp() {
	if err := d.db.follow(); err != nil {
		d.db.reportStore(err)
	}
	d.processes.refresh()
}

func (d *Directory) poll() {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	d.catchUp()
	if d.StoreError() == nil {
		d.table.forgetRemoved()
		_ = d.tracker.SaveResetDays(d.db.write) // reported, and tried again once the store works
	}
	if d.StoreError() == nil && d.fileLayer.mustSave() {
		_ = d.fileLayer.saveBatch() // reported, and tried again once the store works
	} else if d.table.freeMemory {
		d.table.freeMemory = false
		d.done.Go(d.freeMemory)
	}
}

// pressed reports whether another edge or process may be waiting for this one, or users wait to be saved.
func (d *Directory) pressed() bool {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	return d.tracker.InFleet() || len(d.processes.others) > 0 || d.fileLayer.mustSave()
}

// run follows the store and flushes to it. Waking is most of what an idle gateway costs, so unless
// it is pressed it skips every other tick, and wakes together with the tracker and the watcher.
func (d *Directory) run(ctx context.Context) {
	ticker := time.NewTicker(2 * tick)
	defer ticker.Stop()
	var between <-chan time.Time
	flushed := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if d.pressed() {
				between = time.After(tick)
			}
		case <-between:
		}
		d.poll()
		every := presence.FlushEvery
		if d.replica.Succeeded() {
			every = flushWhileMoving
		}
		// A failure has been reported, and the accounts are queued again.
		if time.Since(flushed) >= every {
			flushed = time.Now()
			_ = d.flusher.flushUsage()
			d.db.refillReserve()
		} else {
			d.flusher.flushUrgent()
		}
	}
}

// Flush writes all that has been counted or listed so far to the store. What fails to be
// written stays in memory for the next flush.
func (d *Directory) Flush() error {
	err := d.flusher.flushUsage()
	for owes := true; owes && err == nil; {
		d.db.mu.Lock()
		if owes = d.fileLayer.mustSave(); owes {
			err = d.fileLayer.saveBatch()
		}
		d.db.mu.Unlock()
	}
	if err != nil {
		return err
	}
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	return d.tracker.SaveResetDays(d.db.write)
}

// StoreError returns why the store is failing, or nil while it works.
func (d *Directory) StoreError() error { return d.db.failure() }

// Presence returns who is connected.
func (d *Directory) Presence() *presence.Tracker { return d.tracker }

// Replica returns the side of the Directory that a fleet drives.
func (d *Directory) Replica() *Replica { return d.replica }
