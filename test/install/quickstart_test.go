package install

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// The package that the first line builds is tested by itself, so here the files are already in place.
func TestQuickStartsRunAsPrinted(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"README.md", "docs/quick-start-ru.md"} {
		t.Run(page, func(t *testing.T) {
			b := newServer(t)
			var lines []string
			for _, block := range shellBlock.FindAllStringSubmatch(read(t, lab.Root(t), page), -1) {
				lines = append(lines, strings.Split(strings.TrimSpace(block[1]), "\n")...)
			}
			build, _, _ := strings.Cut(lines[0], " && ")
			lab.WantText(t, run(t, lab.Root(t), "sh", "-c", build+" --dry-run"), "package.sh deb amd64")

			links := 0
			for _, line := range lines[1:] {
				// The braces keep the line's comment from hiding what the terminal appends.
				term := b.inTerminal("cd /run; {\n" + strings.TrimPrefix(line, "sudo ") + "\n}")
				if strings.Contains(line, "init --start") {
					term.answer("Workers [none]: ", "\n")
					term.answer("Domain [", mt.Domain+"\n")
					term.answer("Site [none]: ", "\n")
				}
				if screen := term.expect("exit 0."); linkPattern.MatchString(screen) {
					b.open(t, screen)
					links++
				}
			}
			if links < 2 {
				t.Errorf("%d commands printed a link, where init and user add should", links)
			}
		})
	}
}

// readmeCommand returns the command in the README's row that links to page.
func readmeCommand(t *testing.T, page string) string {
	t.Helper()
	row := regexp.MustCompile(`(?m)^\| \[.*?\]\(docs/` + page + "\\) \\|.*?`(?:sudo )?(mmgate .*?)`")
	m := row.FindStringSubmatch(read(t, lab.Root(t), "README.md"))
	if m == nil {
		t.Fatalf("README.md has no command in a row for %s", page)
	}
	return m[1]
}

func TestReadmeStartsFromWorkers(t *testing.T) {
	b := newServer(t)
	b.sh("systemd-sysusers mmgate.conf; systemd-tmpfiles --create mmgate.conf")
	b.placeWorkerFile()
	b.sh("cd /var/opt/proxy; touch mtprotoproxy.py; " + readmeCommand(t, "from-workers.md"))
	lab.WantText(t, b.sh("mmgate check; cat /etc/mmgate/mmgate.toml /etc/mmgate/workers/steps.txt"), "rekey = ", "systemctl")
}

func TestReadmeStartsFromNginx(t *testing.T) {
	b := newServer(t)
	fake.NewEcho(t, b.Edge.Listen("127.0.0.1:22"))
	b.sh(`systemd-sysusers mmgate.conf; systemd-tmpfiles --create mmgate.conf; mkdir -p /etc/nginx
		echo 'events {} stream { server { listen 2222; proxy_pass 127.0.0.1:22; } }' >/etc/nginx/nginx.conf`)
	b.sh("umask 022; " + readmeCommand(t, "from-nginx.md") + " >/etc/mmgate/mmgate.toml; mmgate check; systemctl start mmgate")
	lab.Check(t, fake.RoundTrip(b.Client.Dial(lab.Edge4+":2222"), []byte("hello")))
}

func TestReadmeStartsFromGoMMProxy(t *testing.T) {
	t.Parallel()
	e := newEdge(t)
	fake.NewBanner(t, e.Edge.Listen("127.0.0.1:22"))
	flags := strings.Fields(strings.ReplaceAll(readmeCommand(t, "from-go-mmproxy.md"), "'", ""))[1:]
	e.Edge.Mmgate(flags...)
	e.Edge.WaitPort(2222)

	conn := e.Edge.Dial("127.0.0.1:2222")
	_, err := fmt.Fprint(conn, "PROXY TCP4 192.0.2.7 192.0.2.1 5000 2222\r\n")
	lab.Check(t, err)
	lab.WantText(t, fake.ReadBanner(t, conn), "192.0.2.7:5000")
}
