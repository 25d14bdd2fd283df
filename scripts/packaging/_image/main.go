// Command image writes mmgate's container image as a file for "docker load". It needs no daemon
// and no base image, and the same input gives the same bytes.
//
//	SOURCE_DATE_EPOCH=SECONDS image ARCH VERSION BINARY LICENSE OUTPUT
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	program = "/usr/bin/mmgate"
	volume  = "/data"
	userID  = 65532 // what images without a distribution commonly use, and no person has
)

func main() {
	log.SetFlags(0)
	seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64)
	if err != nil || len(os.Args) != 6 {
		log.Fatal("usage: SOURCE_DATE_EPOCH=SECONDS image ARCH VERSION BINARY LICENSE OUTPUT")
	}
	arch, version, binary, license, output := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	created := time.Unix(seconds, 0).UTC()
	files, err := rootFS(binary, license, created)
	if err != nil {
		log.Fatal(err)
	}
	image, err := newImage(arch, version, created, files)
	if err != nil {
		log.Fatal(err)
	}
	// It has one tag, since the library writes several in no fixed order.
	if err := tarball.WriteToFile(output, name.MustParseReference("mmgate:latest"), image); err != nil {
		log.Fatal(err)
	}
}

func newImage(arch, version string, created time.Time, files []byte) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: created},
		RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{program},
			Cmd:        []string{"run", "--init"},
			Env:        []string{"PATH=/usr/bin"},
			// A number lets Kubernetes see that this is not root.
			User: fmt.Sprintf("%d:%[1]d", userID),
			// Every command finds mmgate.toml in its working folder.
			WorkingDir:   volume,
			Volumes:      map[string]struct{}{volume: {}},
			ExposedPorts: map[string]struct{}{"443/tcp": {}},
			Healthcheck: &v1.HealthConfig{
				Test:     []string{"CMD", program, "status", "--health-check"},
				Interval: 30 * time.Second, Timeout: 15 * time.Second, StartPeriod: time.Minute, Retries: 3,
			},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "mmgate",
				"org.opencontainers.image.version":  version,
				"org.opencontainers.image.licenses": "MIT",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: created}, CreatedBy: "make image"}})
}
