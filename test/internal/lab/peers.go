package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Python is Debian's interpreter, the one that sees Debian's Python packages.
const Python = "/usr/bin/python3"

const streamModule = "/usr/lib/nginx/modules/ngx_stream_module.so"

var httpBlock = regexp.MustCompile(`(?m)^\s*http\s*\{`)

// Nginx starts nginx as one process, and waits for a TCP port (0: for none).
// The config holds the stream and http blocks; the rest is added.
func (h *Host) Nginx(port int, config string) *Process {
	h.t.Helper()
	command := h.NginxCommand(config)
	return h.Serve(port, command[0], command[1:]...)
}

// NginxCommand returns the command line that Nginx would run.
func (h *Host) NginxCommand(config string) []string {
	h.t.Helper()
	nginx, dir := Need(h.t, "nginx"), Dir(h.t)
	if _, err := os.Stat(streamModule); err != nil {
		Missing(h.t, "nginx's stream module", "apt-get install libnginx-mod-stream")
	}
	config = httpBlock.ReplaceAllLiteralString(config, `http { access_log off; client_body_temp_path tmp;
		proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;`)
	path := WriteFile(h.t, dir, "nginx.conf", "load_module "+streamModule+`;
		daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
		events { worker_connections 16384; }
		`+config)
	return []string{nginx, "-p", dir, "-e", "stderr", "-c", path}
}

// HAProxy starts haproxy with a whole config, and waits for a TCP port.
func (h *Host) HAProxy(port int, config string) *Process {
	h.t.Helper()
	return h.Serve(port, Need(h.t, "haproxy"), "-db", "-f", WriteFile(h.t, Dir(h.t), "haproxy.cfg", config+"\n"))
}

// Redis starts a server that saves nothing and takes clients from any host.
// Further arguments, such as "--cluster-enabled", "yes", override that.
func (h *Host) Redis(port int, args ...string) *Process {
	h.t.Helper()
	return h.Serve(port, Need(h.t, "redis-server"), append([]string{
		"--port", strconv.Itoa(port), "--dir", Dir(h.t), "--save", "", "--protected-mode", "no",
	}, args...)...)
}

// Serve is Spawn, and then waits for a TCP port (0: for none).
func (h *Host) Serve(port int, name string, args ...string) *Process {
	h.t.Helper()
	if filepath.Base(name) == "redis-server" {
		pooledPorts.Store(strconv.Itoa(port), true)
		if i := slices.Index(args, "--tls-port"); i >= 0 {
			pooledPorts.Store(args[i+1], true)
		}
	}
	p := h.Spawn(name, args...)
	p.Await(fmt.Sprint("port ", port), func() bool { return port == 0 || h.Listening("tcp", port) })
	return p
}

// TDLib pings DC 1 through a proxy with the official client library. The secret
// is in the form of a link. It succeeded if Code is 0.
func (h *Host) TDLib(host string, port int, secret string, flags ...string) Result {
	h.t.Helper()
	library := filepath.Join(Root(h.t), ".tools/tdlib/libtdjson.so")
	if _, err := os.Stat(library); err != nil {
		Missing(h.t, "TDLib", "make tools")
	}
	return h.client("tdlib_ping.py", append([]string{library, host, strconv.Itoa(port), secret}, flags...)...)
}

// Telethon pings DC 2 through a proxy, with "abridged", "intermediate" or
// "padded" framing. It succeeded if Code is 0.
func (h *Host) Telethon(host string, port int, secret, framing string) Result {
	h.t.Helper()
	if exec.Command(Python, "-c", "import importlib.util as u; assert u.find_spec('telethon')").Run() != nil {
		Missing(h.t, "Telethon", "apt-get install python3-telethon")
	}
	return h.client("telethon_ping.py", host, strconv.Itoa(port), secret, framing)
}

func (h *Host) client(script string, args ...string) Result {
	h.t.Helper()
	return h.Run(Need(h.t, Python), append([]string{filepath.Join(Root(h.t), "test/clients", script)}, args...)...)
}
