package blocks

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// saveEvery bounds what a crash makes the detector forget.
const saveEvery = 15 * time.Minute

// LoadFile is Load for a file that may be missing. It logs a failure.
func (d *Detector) LoadFile(path string) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		err = d.Load(bufio.NewReader(f))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.log.Warn("a cache could not be restored, and will fill again by itself", "file", filepath.Base(path), "error", err)
	}
}

// SaveFile is Save to a file, unless no customer has ever come. It logs a failure.
func (d *Detector) SaveFile(path string) {
	d.mu.Lock()
	unused := len(d.networks) == 0
	d.mu.Unlock()
	if unused {
		return
	}
	var data bytes.Buffer
	err := d.Save(&data)
	if err == nil {
		err = renameio.WriteFile(path, data.Bytes(), 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err != nil {
		d.log.Warn("a cache could not be saved; free some space in state_dir", "file", filepath.Base(path), "error", err)
	}
}

// Start judges and saves at intervals, and saves once more in stop. After replaced is closed it does
// neither, since the customers and the file are then the successor's.
func (d *Detector) Start(path string, replaced <-chan struct{}) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		rounds, saves := time.NewTicker(Interval), time.NewTicker(saveEvery)
		defer rounds.Stop()
		defer saves.Stop()
		for {
			select {
			case <-rounds.C:
				d.Judge()
			case <-saves.C:
				d.SaveFile(path)
			case <-replaced:
				return
			case <-quit:
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
		select {
		case <-replaced:
		default:
			d.SaveFile(path)
		}
	}
}
