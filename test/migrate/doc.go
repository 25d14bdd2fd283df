// Package migrate follows docs/from-workers.md, forwards and back, with real nginx.
// The workers are fakes, unless MTPROTOPROXY holds the full path of mtprotoproxy.py.
package migrate
