package site

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// IndexPage is the file that stands for its folder.
const IndexPage = "index.html"

const notFoundPage = "404.html"

// folder serves the files below path. It opens path anew for each request, so that a deployment may replace it.
type folder struct {
	path string
	log  *slog.Logger
}

// CheckFolder returns why path cannot be served, or nil.
func CheckFolder(path string) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return fmt.Errorf("%s cannot be opened as a folder: %w", path, errors.Unwrap(err))
	}
	return root.Close()
}

func (f *folder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 2 { // HTTP/2 would buffer a body for as long as the answer takes
		_ = r.Body.Close()
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
		return
	}
	root, err := os.OpenRoot(f.path)
	if err != nil {
		f.log.Warn("the site's folder cannot be opened", "error", err, "fix", "correct site.root, or the folder's permissions")
		http.NotFound(w, r)
		return
	}
	defer root.Close()

	name, wantsFolder := path.Clean("/"+r.URL.Path), strings.HasSuffix(r.URL.Path, "/")
	switch {
	case isHidden(name):
		serveNotFound(w, r, root)
	case wantsFolder:
		serveFile(w, r, root, path.Join(name, IndexPage))
	case hasIndex(root, name): // the page's relative links need the slash
		to := url.URL{Path: strings.TrimSuffix(name, "/") + "/", RawQuery: r.URL.RawQuery}
		http.Redirect(w, r, to.String(), http.StatusMovedPermanently)
	default:
		serveFile(w, r, root, name)
	}
}

// isHidden reports whether a clean path has a part that begins with a dot. RFC 8615's folder is meant to be public.
func isHidden(name string) bool {
	if below, ok := strings.CutPrefix(name, "/.well-known/"); ok {
		name = "/" + below
	}
	return strings.Contains(name, "/.")
}

func hasIndex(root *os.Root, name string) bool {
	info, err := root.Stat("." + path.Join(name, IndexPage))
	return err == nil && info.Mode().IsRegular()
}

// openRegular returns nil unless name is a regular file within root that can be read.
func openRegular(root *os.Root, name string) (*os.File, fs.FileInfo) {
	file, err := root.OpenFile("."+name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a FIFO would wait
	if err != nil {
		return nil, nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, nil
	}
	return file, info
}

func serveFile(w http.ResponseWriter, r *http.Request, root *os.Root, name string) {
	file, info := openRegular(root, name)
	if file == nil {
		serveNotFound(w, r, root)
		return
	}
	defer file.Close()
	http.ServeContent(w, r, name, info.ModTime(), file)
}

func serveNotFound(w http.ResponseWriter, r *http.Request, root *os.Root) {
	file, info := openRegular(root, "/"+notFoundPage)
	if file == nil {
		http.NotFound(w, r)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	w.WriteHeader(http.StatusNotFound)
	_, _ = io.CopyN(w, file, info.Size()) // fails if the visitor has left
}
