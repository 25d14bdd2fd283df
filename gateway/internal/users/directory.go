// Package users knows who may connect, holds each user to their limits, and bills their bytes.
//
// A Directory is the store's content in memory. Event loops touch only an
// Account and a Lease, which never wait for the store. One goroutine follows
// what other processes write and flushes what the loops have counted.
//
// Locks, outermost first: Directory.changing or flushing, Directory.mu, Account.mu,
// and then the leaves (Directory.names, the shards of the index, the queues).
package users

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Options says where a Directory's users come from.
type Options struct {
	Path    string // the store; created if it is missing
	Sources Sources
	Secrets SecretFeed // may be nil
	Log     *slog.Logger

	// Offline is for a command on a stopped box: it admits nobody, so other
	// processes need not share limits with it.
	Offline bool

	// Partial, with Offline, lets users be read as they are needed. See LoadAll.
	Partial bool

	now func() time.Time // for tests
}

// SecretFeed is told which secrets belong to a user. Calls do not overlap.
type SecretFeed interface {
	Replace(all []mtproto.Secret)
	Add(mtproto.Secret)
	Remove(mtproto.Secret)
}

// Directory holds every user. Its methods may be called from any goroutine.
type Directory struct {
	store   *store.Store
	log     *slog.Logger
	now     func() time.Time
	offline bool

	partial  atomic.Bool
	secrets  index
	revision atomic.Uint64 // the XOR of the hashes of all records in force
	count    atomic.Int64

	names  sync.RWMutex // writers also hold mu
	byName map[string]*Account

	online    onlineSet
	connected atomic.Int64 // how many of them have a connection
	queues    [queueCount]queue
	nextSweep atomic.Int64  // Unix second at which an online user expires, or the day ends
	wake      chan struct{} // a connection waits for quota

	sharing   atomic.Bool // other processes use the store
	rationing atomic.Bool // sharing, and the store works, so quota is handed out through it
	inFleet   atomic.Bool
	unjoined  atomic.Bool // an Own record may be ready to join the fleet

	flushing sync.Mutex // so that Flush does not return while another has its accounts

	changing sync.Mutex // one change at a time
	fleet    Fleet      // guarded by changing

	mu               sync.Mutex // guards the store's place in time, and all below
	cursor           int64
	box              box
	unsaved          backlog
	fetched          mtproto.Secret // the last one that fetchSecret looked for
	removed          removedNames
	started, leaving bool // see urgency
	untidy           bool // see litter

	workers atomic.Pointer[[]worker]

	resets resetDays
	files  watcher
	health health

	stop context.CancelFunc
	done sync.WaitGroup
}

// Open loads the store and the sources. From then on limits hold and usage is
// flushed, but the user files stay another process's business until Start.
func Open(opts Options) (*Directory, error) {
	s, err := store.Open(opts.Path)
	if err != nil {
		return nil, err
	}
	d := &Directory{
		store: s, log: opts.Log, now: opts.now, offline: opts.Offline,
		byName: map[string]*Account{},
		box:    box{peered: map[*Account]struct{}{}},
		cursor: store.Everything, wake: make(chan struct{}, 1),
	}
	if d.log == nil {
		d.log = slog.New(slog.DiscardHandler)
	}
	if d.now == nil {
		d.now = time.Now
	}
	if err := d.load(opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	if !d.offline {
		d.tendReserve()
		d.done.Go(func() { d.keepStore(ctx) })
		d.done.Go(func() { d.keepTime(ctx) })
		d.done.Go(func() { d.keepNetworks(ctx) })
		d.done.Go(func() { d.watch(ctx) })
		d.done.Go(func() { d.packHistory(ctx) })
	}
	return d, nil
}

func (d *Directory) load(opts Options) error {
	if err := d.resets.load(d.store); err != nil {
		return err
	}
	d.box.loading = true
	loadStore := sync.OnceValue(d.follow)
	if opts.Partial && len(opts.Sources.Files) == 0 { // files may list everyone
		loadStore = sync.OnceValue(d.loadListed)
	}
	var meanwhile sync.WaitGroup
	meanwhile.Go(func() { _ = loadStore() })
	r := read(context.Background(), opts.Sources, func(path string) []record.User {
		_ = loadStore() // its error is returned below
		return d.lastGood(path)
	})
	meanwhile.Wait()
	if err := loadStore(); err != nil {
		return err
	}
	d.box.loading = false
	d.litter(len(d.byName))
	if err := d.openSources(r); err != nil {
		return err
	}
	if err := d.enter(); err != nil {
		return err
	}
	d.secrets.attach(opts.Secrets)
	return nil
}

// Start says that this process serves. Its sources now decide the listed users
// of older processes too. A successor that fails before Start changes nothing for them.
func (d *Directory) Start() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.box.self.Serving = true
	d.tendBox()
	d.started = true
}

// lastTries is how often Close waits for a store that another program has locked.
const lastTries = 3

// Close flushes usage and closes the store. Release every lease first.
func (d *Directory) Close() error {
	d.stop()
	d.done.Wait()
	err := d.FlushForHandover()
	for try := 1; try < lastTries && errors.Is(err, store.ErrBusy); try++ {
		err = d.FlushForHandover()
	}
	return errors.Join(err, d.store.Close())
}

// BySecret returns the user who has the secret, or nil. Disabled and expired users are found too.
func (d *Directory) BySecret(secret mtproto.Secret) *Account { return d.secrets.find(secret) }

// ByName returns the user with the name, or nil.
func (d *Directory) ByName(name string) *Account {
	if a := d.lookup(name); a != nil && a.user.Load() != nil {
		return a
	}
	return nil
}

// Len returns the number of users.
func (d *Directory) Len() int { return int(d.count.Load()) }

// Store returns the store, for reports and backups.
func (d *Directory) Store() *store.Store { return d.store }

// lookup may also find a name that has no user any more.
func (d *Directory) lookup(name string) *Account {
	d.names.RLock()
	defer d.names.RUnlock()
	return d.byName[name]
}

// accounts returns every account, in no order.
func (d *Directory) accounts() []*Account {
	d.names.RLock()
	defer d.names.RUnlock()
	all := make([]*Account, 0, len(d.byName))
	for _, a := range d.byName {
		all = append(all, a)
	}
	return all
}
