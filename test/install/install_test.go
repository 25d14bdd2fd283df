package install

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

// makeInAClone runs make in a fresh clone, with a umask and a time zone, and returns the folder
// that has its dist/. It deletes the clone, since nothing that was built may need it.
func makeInAClone(t *testing.T, origin, umask, zone string, args ...string) (dist string) {
	nfpm, _ := filepath.Glob(filepath.Join(lab.Root(t), ".tools/bin/nfpm-*"))
	if len(nfpm) == 0 {
		lab.Missing(t, "nfpm", "make tools")
	}
	const script = `umask "$1"; export TZ="$2"; git clone "$3" clone; mkdir clone/.tools; ln -s "$4" clone/.tools/bin; shift 4
		"$0" -C clone "$@"; mv clone/dist .; rm -r -f clone; chmod -R a+rX dist`
	dir := lab.Dir(t)
	run(t, dir, "sh", append([]string{"-ec", script, lab.Need(t, "make"), umask, zone, origin, filepath.Dir(nfpm[0]), "ARCHES=" + runtime.GOARCH}, args...)...)
	return dir + "/dist"
}

// The subtests share one clone, since each build links the binary again.
func TestFromAClone(t *testing.T) {
	t.Parallel()
	origin, prefix := publish(t), lab.Dir(t)
	dist := makeInAClone(t, origin, "022", "UTC", "install", "release", "PREFIX="+prefix)
	version := "0.0.0+git20260131.120000." + run(t, strings.TrimPrefix(origin, "file://"), "git", "log", "-1", "--format=%h")
	file := func(format string) string { return dist + "/mmgate_" + version + "_" + runtime.GOARCH + "." + format }

	for name, test := range map[string]func(*testing.T){
		"make install": func(t *testing.T) {
			checkStatic(t, prefix+"/bin/mmgate")
			runsTheMainJob(t, prefix, version)
			checkUnits(t, prefix)
			checkManAndCompletions(t, prefix)
		},
		"unpacked deb": func(t *testing.T) {
			dpkgDeb, root := lab.Need(t, "dpkg-deb"), lab.Dir(t)
			run(t, root, dpkgDeb, "--extract", file("deb"), ".")
			lab.WantText(t, run(t, root, dpkgDeb, "--field", file("deb"), "Version", "Architecture"), "Version: "+version+"\nArchitecture: "+runtime.GOARCH)
			runsTheMainJob(t, root+"/usr", version)
			checkManAndCompletions(t, root+"/usr")
		},
		"dpkg": func(t *testing.T) { livesAsAPackage(t, file("deb")) },
		"rpm":  func(t *testing.T) { livesAsAnRPM(t, file("rpm")) },
		"tarball": func(t *testing.T) {
			b := newSystem(t)
			b.sh("tar -C /usr/local --strip-components=1 -xf " + file("tar.gz"))
			b.startInFrontOfTheWorker()
			b.mainJob(t)
		},
		"image": func(t *testing.T) { livesAsAContainer(t, file("image.tar")) },
		"a second build has the same checksums": func(t *testing.T) {
			sums := read(t, dist, "SHA256SUMS")
			if checked := run(t, dist, "sha256sum", "--check", "SHA256SUMS"); strings.Count(checked, ": OK") != 4 {
				t.Errorf("the checksums cover:\n%s", checked)
			}
			if again := read(t, makeInAClone(t, origin, "077", "JST-9", "release"), "SHA256SUMS"); again != sums {
				t.Errorf("the first build gave\n%sand the second\n%s", sums, again)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func runsTheMainJob(t *testing.T, prefix, version string) {
	e := newEdge(t)
	g := e.Another(e.Edge, "")
	g.Binary = prefix + "/bin/mmgate"
	lab.Check(t, os.Remove(filepath.Join(g.Dir, "mmgate.toml")))
	lab.WantText(t, g.Cmd("version"), "mmgate "+version+" ")
	g.Cmd("init", "--stun=", e.configPy)
	g.Start()
	e.mainJob(t)
}

func checkStatic(t *testing.T, binary string) {
	f, err := elf.Open(binary)
	lab.Check(t, err)
	defer f.Close()
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_INTERP || segment.Type == elf.PT_DYNAMIC {
			t.Errorf("the binary is not static: it has %v", segment.Type)
		}
	}
}

func checkUnits(t *testing.T, prefix string) {
	dir := prefix + "/lib/systemd/system/"
	// An unknown key is only a warning to it, and the host's own units may have some.
	out := run(t, dir, lab.Need(t, "systemd-analyze"), "verify", "--man=no", dir+"mmgate.service", dir+"mmgate-mmproxy@ssh.service")
	if strings.Contains(out, "mmgate") {
		t.Errorf("systemd-analyze verify: %s", out)
	}
	for _, name := range []string{"mmgate.service", "mmgate-mmproxy@.service"} {
		unit := read(t, dir, name)
		lab.WantText(t, setting(t, unit, "ExecStart"), prefix+"/bin/mmgate ")
		const two = "CAP_NET_ADMIN CAP_NET_BIND_SERVICE"
		for key, want := range map[string]string{"Type": "notify", "User": "mmgate", "AmbientCapabilities": two, "CapabilityBoundingSet": two} {
			if got := setting(t, unit, key); got != want {
				t.Errorf("%s has %s=%s", name, key, got)
			}
		}
		// This fails above an exposure of 2.5, out of 10.
		run(t, dir, "systemd-analyze", "security", "--offline=yes", "--threshold=25", dir+strings.Replace(name, "@", "@ssh", 1))
	}
}

func checkManAndCompletions(t *testing.T, prefix string) {
	share := prefix + "/share"
	page := run(t, share, "sh", "-c", `gzip -dc man/man1/mmgate.1.gz | "$0" -k -man -Tascii -P-cbou -ww -rLL=500n`, lab.Need(t, "groff"))
	if !strings.HasPrefix(page, "MMGATE(1)") || strings.Contains(page, "troff:") {
		t.Errorf("groff complains of the man page:\n%s", page)
	}
	mentions := regexp.MustCompile("(?m)^\\| `(mmgate[a-z ]*[a-z])").FindAllStringSubmatch(read(t, share, "doc/mmgate/docs/commands.md"), -1)
	if len(mentions) == 0 {
		t.Error("the installed manual lists no command")
	}
	for _, m := range mentions {
		if !strings.Contains(page, m[1]) {
			t.Errorf("the man page lacks %s", m[1])
		}
	}
	lab.WantText(t, run(t, share, "bash", "-c", ". bash-completion/completions/mmgate && complete -p mmgate"), "-F __start_mmgate")
	lab.WantText(t, run(t, share, "sh", "-c", "cat zsh/*/_mmgate"), "#compdef mmgate")
	lab.WantText(t, read(t, share, "fish/vendor_completions.d/mmgate.fish"), "complete -c mmgate")
}

func TestVersionsSortFromOldToNew(t *testing.T) {
	t.Parallel()
	dir, dpkg := lab.Dir(t), lab.Need(t, "dpkg")
	lab.Need(t, "git")
	const later = "GIT_COMMITTER_DATE=2026-02-01T00:00:00+03:00 git commit -qam test"
	previous := ""
	for _, step := range []struct{ script, want string }{
		{"git init -q && echo 1 >file && git add file && git commit -qm test", `0\.0\.0\+git20260131\.120000\.[0-9a-f]+`},
		{"git tag v1.2.0-rc1", `1\.2\.0~rc1`},
		{"echo 2 >file && git commit -qam test && git tag v1.2.0 && git tag nightly", `1\.2\.0`},
		{"echo 3 >file", `1\.2\.0\+dirty`},
		{later, `1\.2\.0\+git20260131\.210000\.[0-9a-f]+`},
		{"git tag v1.10.0", `1\.10\.0`},
	} {
		run(t, dir, "sh", "-c", step.script)
		got := run(t, dir, lab.Root(t)+"/scripts/packaging/version.sh")
		if !regexp.MustCompile("^" + step.want + "$").MatchString(got) {
			t.Fatalf("after %s the version is %s", step.script, got)
		}
		run(t, dir, dpkg, "--compare-versions", previous, "lt", got)
		previous = got
	}
	unpacked := filepath.Join(dir, "tarball") // inside someone else's repository
	lab.Check(t, os.Mkdir(unpacked, 0o755))
	lab.WantText(t, run(t, unpacked, lab.Root(t)+"/scripts/packaging/version.sh"), "0.0.0+unknown")
}

func TestInstallRefusesAPrefixThatWouldBreakTheUnits(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"~/.local", "local", "/my programs"} {
		root := lab.Dir(t)
		cmd := exec.Command(lab.Root(t)+"/scripts/packaging/install.sh", root+"/", prefix, "bin/mmgate")
		cmd.Dir = root
		out, err := cmd.CombinedOutput()
		lab.WantText(t, string(out), "absolute path")
		if left, _ := os.ReadDir(root); err == nil || len(left) > 0 {
			t.Errorf("PREFIX=%s: %v, and it left %v", prefix, err, left)
		}
	}
}
