package panel

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
)

const keepUpload = 15 * time.Minute

// uploads keeps the latest file between its preview and its import. It holds users' secrets, so it stays in memory.
type uploads struct {
	reading sync.Mutex // one file arrives at a time
	latest  atomic.Pointer[upload]
}

type upload struct {
	ID, Name string
	data     []byte
}

// find returns nil for a file that has expired or been replaced.
func (u *uploads) find(id string) *upload {
	if file := u.latest.Load(); file != nil && file.ID == id {
		return file
	}
	return nil
}

func (u *uploads) drop(id string) {
	if file := u.find(id); file != nil {
		u.latest.CompareAndSwap(file, nil)
	}
}

// read fills form with the request's fields, and returns the file that came with them or that they name, if any.
func (u *uploads) read(r *request, form url.Values) (*upload, error) {
	if !u.reading.TryLock() {
		return nil, errors.New("another file is being uploaded; try again when it has arrived")
	}
	defer u.reading.Unlock()
	connection := http.NewResponseController(r.w)
	connection.SetReadDeadline(time.Now().Add(fileTimeout))
	connection.SetWriteDeadline(time.Now().Add(fileTimeout + pageTimeout))
	r.Body = http.MaxBytesReader(r.w, r.Body, api.MaxImport+maxForm)
	parts, err := r.MultipartReader()
	if err != nil {
		return nil, err
	}
	var file *upload
	for {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			break
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(part)
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, fmt.Errorf("the file is over %d MiB; import it in parts", api.MaxImport>>20)
		} else if err != nil {
			return nil, fmt.Errorf("the file did not arrive whole: %w", err)
		}
		if part.FileName() == "" {
			form.Set(part.FormName(), string(data))
		} else {
			file = &upload{rand.Text(), part.FileName(), data}
		}
	}
	if file == nil {
		return u.find(form.Get("upload")), nil
	}
	u.latest.Store(file)
	id := file.ID // the timer must not keep the file
	time.AfterFunc(keepUpload, func() { u.drop(id) })
	return file, nil
}
