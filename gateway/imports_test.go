package gateway_test

import (
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// layers places every package of the product. A package may import only those in later rows.
// A name that starts with "/" is below gateway/internal.
var layers = []string{
	// The command.
	"cmd/mmgate",
	"cmd/mmgate/internal/top",
	"cmd/mmgate/internal/display cmd/mmgate/internal/outfile",

	// What builds the parts.
	"gateway gateway/ops",
	"/doctor /preflight /config/starter",

	// The parts that read the config.
	"/admin /panel /events /front /state /nginx",
	"/telemt /route /routing /proxylink /serviceuser",
	"/config",

	// The parts whose option types the config holds, and their helpers.
	"/customer",
	"gateway/describe gateway/describe/heatmap",
	"gateway/describe/units",
	"/fleet /manage /handshake /telegram/transport",
	"/users /telegram/failover /telegram/tagged",
	"/users/presence /users/files /users/compact /users/audit",
	"/users/store /users/exchange /users/pyconfig /telegram/middle /resolver",
	"/telegram/egress",
	"/users/record /telegram /telegram/rpc /resolver/internal/kernel /upstream /mask /recrypt /skew /webproxy",
	"/hop",
	"/blocks /capability /sniproxy /tlsconfig /site /acme",
	"/split",
	"/mtproto /rules /relay/datagram /metrics /health /webhook /publicip",

	// These import nothing of ours.
	"/relay /certs /tlsconn /ctr /telegram/cbc /proxyhdr /sni /subdomain /replay /reason /limit /liveness /connlimit /logs /hostaddr /localnet " +
		"/gcpolicy /handover /transfer /systemd /config/draft /users/files/wholefile " +
		"gateway/api transparent balancer netsetup",
}

func TestImportsPointDown(t *testing.T) {
	row := map[string]int{}
	for i, names := range layers {
		for name := range strings.FieldsSeq(names) {
			if name[0] == '/' {
				name = "gateway/internal" + name
			}
			row[name] = i
		}
	}
	packages := productImports(t)
	for name := range row {
		if _, ok := packages[name]; !ok {
			t.Errorf("there is no package %s; remove it from layers", name)
		}
	}
	for name, imports := range packages {
		own, placed := row[name]
		if !placed {
			t.Errorf("%s has no row; add it to layers", name)
			continue
		}
		for _, path := range imports {
			if imported, ours := strings.CutPrefix(path, "mmgate/"); ours && row[imported] <= own {
				t.Errorf("%s imports %s, which is not in a later row of layers", name, imported)
			}
		}
	}
}

// productImports returns the imports of each package outside test/, without those of its tests.
func productImports(t *testing.T) map[string][]string {
	t.Helper()
	packages := map[string][]string{}
	everyFile := build.Default
	everyFile.UseAllFiles = true // of every architecture
	err := fs.WalkDir(os.DirFS(".."), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		if name := entry.Name(); dir == "test" || name == "testdata" || name[0] == '.' || name[0] == '_' {
			return fs.SkipDir
		}
		sources, _ := filepath.Glob(filepath.Join("..", dir, "*.go")) // the pattern is well formed
		if len(sources) == 0 {
			return nil
		}
		pkg, err := everyFile.ImportDir(filepath.Join("..", dir), 0)
		packages[dir] = pkg.Imports
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return packages
}
