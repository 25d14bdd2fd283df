package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// rootFS returns the image's one layer, as a tar file.
func rootFS(binaryPath, licensePath string, created time.Time) ([]byte, error) {
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return nil, err
	}
	license, err := os.ReadFile(licensePath)
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, entry := range []struct {
		path    string // a folder's ends in a slash
		mode    int64
		owner   int
		content []byte
	}{
		{volume + "/", 0o700, userID, nil}, // a new volume takes this owner and mode
		{"/etc/", 0o755, 0, nil},
		{"/etc/group", 0o644, 0, fmt.Appendf(nil, "root:x:0:\nmmgate:x:%d:\n", userID)},
		{"/etc/passwd", 0o644, 0, fmt.Appendf(nil, "root:x:0:0::/:\nmmgate:x:%d:%[1]d::%s:\n", userID, volume)},
		{"/etc/ssl/", 0o755, 0, nil},
		{"/etc/ssl/certs/", 0o755, 0, nil},
		{"/etc/ssl/certs/ca-certificates.crt", 0o644, 0, caRoots()},
		{"/usr/", 0o755, 0, nil},
		{"/usr/bin/", 0o755, 0, nil},
		{program, 0o755, 0, binary},
		{"/LICENSE", 0o644, 0, license},
	} {
		header := &tar.Header{
			Typeflag: tar.TypeReg, Name: entry.path[1:], Size: int64(len(entry.content)),
			Mode: entry.mode, Uid: entry.owner, Gid: entry.owner, ModTime: created,
		}
		if strings.HasSuffix(entry.path, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(entry.content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return layer.Bytes(), nil
}

// caRoots returns Mozilla's roots, for ACME and webhooks. They come from a pinned module, and not
// from the host that builds. A root that is trusted only up to a date is left out, since PEM cannot say so.
func caRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
