package acme

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/certs"
)

const (
	// Let's Encrypt allows five failed validations of a name in an hour, and a try may fail both kinds.
	firstRetry = 5 * time.Minute // doubles up to lastRetry
	lastRetry  = time.Hour

	checkEvery = 6 * time.Hour // for the authority's advice, and for a clock that has been set
	leastPause = time.Second
	lockPoll   = 100 * time.Millisecond
)

// keeper keeps one name's certificate fresh, in a goroutine of its own.
type keeper struct {
	manager         *Manager
	name, directory string
	path            string // the key and the chain are in one file, so that a crash cannot part them

	cert    atomic.Pointer[tls.Certificate]
	failure atomic.Pointer[error]
	unsaved []byte // the file's content, while the disk refuses it
	pending bool   // cert is from another authority

	start          func()
	woken          chan struct{}
	ordering       context.Context // ends with cancel
	scheduling     context.Context // ends with retire too
	cancel, retire context.CancelFunc
}

// newKeeper takes the name's keeper under another directory, if there was one. Its certificate is used until there is a new one.
func newKeeper(m *Manager, o Options, name string, before *keeper) *keeper {
	authority := (&certmagic.ACMEIssuer{CA: o.Directory}).IssuerKey()
	k := &keeper{
		manager: m, name: name, directory: o.Directory, woken: make(chan struct{}, 1),
		path: filepath.Join(o.Dir, "certificates", certmagic.StorageKeys.Safe(authority), name+".pem"),
	}
	k.ordering, k.cancel = context.WithCancel(m.closing)
	k.scheduling, k.retire = context.WithCancel(k.ordering)
	k.start = sync.OnceFunc(func() { m.running.Go(k.run) })
	if before != nil {
		k.cert.Store(before.cert.Load())
		k.pending = true
	}
	k.load()
	return k
}

func (k *keeper) wake() {
	k.start()
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

func (k *keeper) run() {
	<-k.woken // by the wake that started us
	for retry := firstRetry; k.scheduling.Err() == nil; {
		next, err := k.refresh()
		if k.ordering.Err() != nil || errors.Is(err, context.Canceled) {
			return
		}
		if err == nil {
			k.failure.Store(nil)
			retry = firstRetry
		} else {
			k.failure.Store(&err)
			next, retry = retry, min(2*retry, lastRetry)
			k.manager.log.Warn("a certificate could not be obtained", "name", k.name, "error", err, "next_try", next)
		}
		select {
		case <-time.After(max(next, leastPause)):
		case <-k.woken:
		case <-k.scheduling.Done():
		}
	}
}

// refresh orders a certificate if one is due, and returns how long to wait until the next call.
func (k *keeper) refresh() (next time.Duration, err error) {
	const diskFix = "%w; check the disk that holds state_dir, and that the gateway's user owns it"
	unlock, err := lockFolder(k.scheduling, k.manager.current.Load().Dir)
	if err != nil {
		return 0, fmt.Errorf(diskFix, err)
	}
	defer unlock()
	if k.unsaved == nil {
		k.load() // another process may have held the lock
	}
	o := k.manager.current.Load().Options
	o.Directory = k.directory
	issuer := newIssuer(o, k.manager.log, &k.manager.challenges)
	defer issuer.close()
	ordered := k.isDue(issuer)
	if ordered {
		file, err := issuer.order(k.ordering, k.name)
		if err != nil {
			return 0, err
		}
		if err := k.use(file); err != nil {
			return 0, fmt.Errorf("the authority's certificate cannot be used: %w", err)
		}
		k.unsaved = file
		k.manager.log.Info("obtained a certificate", "name", k.name, "expires", k.cert.Load().Leaf.NotAfter)
	}
	if err := k.save(); err != nil {
		return 0, fmt.Errorf(diskFix, err)
	}
	next = time.Until(renewalTime(k.cert.Load()))
	if ordered && next < 0 { // or we would order without end
		return 0, errors.New("a new certificate is due for renewal at once; check this host's clock")
	}
	return min(next, checkEvery), nil
}

func (k *keeper) isDue(issuer *issuer) bool {
	cert := k.cert.Load()
	return cert == nil || k.pending || time.Now().After(renewalTime(cert)) || issuer.advisesRenewal(k.scheduling, cert)
}

// renewalTime is when a third of the certificate's life is left.
func renewalTime(cert *tls.Certificate) time.Time {
	return cert.Leaf.NotAfter.Add(-cert.Leaf.NotAfter.Sub(cert.Leaf.NotBefore) / 3)
}

func (k *keeper) load() {
	file, err := os.ReadFile(k.path)
	if err == nil {
		err = k.use(file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.manager.log.Warn("a stored certificate cannot be read, and will be replaced", "file", k.path, "error", err)
	}
}

func (k *keeper) use(file []byte) error {
	cert, err := tls.X509KeyPair(file, file)
	if err != nil {
		return err
	}
	k.pending = false
	if old := k.cert.Load(); old == nil || !old.Leaf.Equal(cert.Leaf) {
		k.cert.Store(&cert)
		k.manager.onChange()
	}
	return nil
}

func (k *keeper) save() error {
	if k.unsaved == nil {
		return nil
	}
	folder := filepath.Dir(k.path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(k.path, k.unsaved, 0o600, renameio.WithTempDir(folder)); err != nil {
		return err
	}
	k.unsaved = nil
	return nil
}

func (k *keeper) status() certs.Status {
	s := certs.Status{ID: k.name, Names: []string{k.name}}
	if cert := k.cert.Load(); cert != nil {
		s.NotBefore, s.NotAfter = cert.Leaf.NotBefore, cert.Leaf.NotAfter
	}
	if failure := k.failure.Load(); failure != nil {
		s.Err = *failure
	}
	return s
}

// lockFolder waits until no other keeper, of this process or another, works in dir. The kernel drops
// the lock of a process that dies.
func lockFolder(ctx context.Context, dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) //nolint:gosec // a descriptor fits
		if err == nil {
			return func() { folder.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			folder.Close()
			return nil, fmt.Errorf("lock %s: %w", dir, err)
		}
		time.Sleep(lockPoll)
	}
	folder.Close()
	return nil, ctx.Err()
}
