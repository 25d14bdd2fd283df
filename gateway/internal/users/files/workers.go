package files

import (
	"mmgate/gateway/internal/mtproto"
)

// worker is what a user file says of the worker that runs on it.
type worker struct {
	file   string
	port   int
	socket string

	// The first user's. Bots append, so a worker that has yet to reload has it too.
	secret mtproto.Secret
}

// noteWorkers keeps what was known of a worker whose file is now at fault.
func (w *Watcher) noteWorkers(r *Reading) {
	workers := r.workers
	if old := w.workers.Load(); old != nil {
		for _, w := range *old {
			if r.Errors[w.file] != nil {
				workers = append(workers, w)
			}
		}
	}
	if inline := r.sources.Inline; len(workers) == 0 && len(inline) > 0 {
		workers = append(workers, worker{secret: inline[0].Secret})
	}
	w.workers.Store(&workers)
}

// WorkerSecret returns a secret that the worker at a port or unix socket should
// have: one from its own file, else from the first file, else the config's first.
func (w *Watcher) WorkerSecret(port int, socket string) (mtproto.Secret, bool) {
	workers := *w.workers.Load()
	for _, w := range workers {
		if socket != "" && w.socket == socket || socket == "" && w.port == port {
			return w.secret, true
		}
	}
	if len(workers) > 0 {
		return workers[0].secret, true
	}
	return mtproto.Secret{}, false
}
