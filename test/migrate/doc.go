// Package migrate follows docs/from-workers.md, forwards and back, with real nginx and fake workers.
package migrate
