package store

import (
	"errors"
	"io/fs"
	"os"
)

// WouldOpen returns the error that Open would find in the file at path, which may be missing. It changes nothing.
func WouldOpen(path string) error {
	file, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = checkNoLogIsLeft(path)
	} else if err == nil {
		err = inspectFile(path, file.Size() <= checkAtOpen)
	}
	if err == nil {
		return nil
	}
	if err = explain(path, err); errors.Is(err, ErrFull) { // Open then frees the reserve
		return nil
	}
	return err
}

func inspectFile(path string, everyPage bool) error {
	db, err := connect(path, readOnly)
	if err != nil {
		return err
	}
	return errors.Join(inspect(db, everyPage), db.Close())
}
