// Package nginx turns the stream block of an nginx configuration into a config
// of ours that behaves the same way.
//
// A directive that cannot be honoured is never dropped in silence. It is an
// error if it guards access or decides where bytes go, a warning if a client
// or a backend could tell, and a note otherwise.
package nginx

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// ErrNoServers is the cause when a configuration is sound, but has nothing to import.
var ErrNoServers = errors.New("has no stream server to import")

// Options are the choices of an import.
type Options struct {
	StateDir string
	// LogDir, unless empty, takes the access logs that nginx keeps in its own folder.
	LogDir string
	// Partial leaves the servers that cannot be converted to nginx, instead of failing.
	Partial bool
}

// Result is a config that is known to load, and what to tell the operator.
type Result struct {
	TOML     []byte
	Warnings []string // where traffic is treated differently, or something is lost
	Notes    []string // differences that leave traffic alone, such as a log's format
	Stays    string   // the stream block that nginx must keep after a partial import, or ""
}

// Import converts the nginx configuration at path.
func Import(path string, o Options) (Result, error) {
	r := reader{dir: filepath.Dir(path)}
	top, err := r.read(path)
	if err != nil {
		return Result{}, err
	}
	in := input{Options: o, path: path, top: top, unmatched: r.unmatched}
	return in.convert()
}

// input is a configuration that has been read.
type input struct {
	Options
	path      string
	top       []*directive
	unmatched []*directive // includes whose pattern named no file
}

func (in *input) convert() (Result, error) {
	budget := budget(mostSteps)
	c := newConverter(in, &budget)
	toml := c.run(nil)
	if in.Partial && len(c.errs) > 0 {
		return in.convertPart(c)
	}
	if len(c.errs) > 0 {
		if len(c.failed) < len(named(c.stream, "server")) {
			c.errs = append(c.errs, "`mmgate import --partial` converts the other servers, and prints what must stay in nginx")
		}
		return Result{}, errors.New(strings.Join(c.errs, "\n"))
	}
	if toml == nil {
		return Result{Warnings: c.warnings}, fmt.Errorf("%s: %w; name the nginx.conf that holds the stream block", in.path, ErrNoServers)
	}
	return Result{TOML: toml, Warnings: c.warnings, Notes: c.notes}, nil
}

// converter gathers listeners and pools, and what could not become either.
type converter struct {
	*input
	*report
	*budget

	stream    []*directive          // the body of the stream block
	fragment  bool                  // the file has only that body
	workers   int                   // nginx's processes
	upstreams map[string]*directive // by lower-case name
	tables    map[string]*directive // map and geo, by the variable that they set
	zones     map[string]*directive // limit_conn_zone, by name

	listeners []*listener
	pools     []*pool
	poolsBy   map[string]*pool // by target and settings
}

func newConverter(in *input, b *budget) *converter {
	c := &converter{
		input: in, report: newReport(), budget: b, workers: 1,
		upstreams: map[string]*directive{},
		tables:    map[string]*directive{},
		zones:     map[string]*directive{},
		poolsBy:   map[string]*pool{},
	}
	for _, d := range in.unmatched {
		c.note(d, "%s matches no file on this host; import on the host where nginx runs, or what it holds there is missing", d.arg())
	}
	c.readMainContext()
	c.declare()
	return c
}

// run converts every server that is not to stay in nginx. It returns nil if there is an error, or no listener.
func (c *converter) run(stays map[*directive]bool) []byte {
	servers := slices.DeleteFunc(named(c.stream, "server"), func(d *directive) bool { return stays[d] })
	if stays == nil {
		c.refuseModules()
	}
	for _, server := range servers {
		c.current = server
		c.review(c.scopeOf(server).inForce())
	}
	for _, s := range c.sockets(servers) {
		c.convertSocket(s)
	}
	c.current = nil
	c.reviewSplitUpstreams()
	if c.spent() {
		c.errs = append(c.errs, c.path+": its maps and port ranges make too many cases; import fewer servers at a time")
	}
	if len(c.errs) > 0 || len(c.listeners) == 0 {
		return nil
	}
	return c.write()
}

// readMainContext finds the stream block and the number of workers. A file of
// bare servers, made to be included in a stream block, counts as its body.
func (c *converter) readMainContext() {
	for _, d := range c.top {
		switch {
		case d.name == "stream":
			c.stream = append(c.stream, d.block...)
		case d.name == "http", d.name == "mail":
			c.note(d, "is not imported, as mmgate replaces only the stream module; keep nginx for it")
		case d.name == "worker_processes" && d.arg() == "auto":
			c.workers = runtime.NumCPU()
		case d.name == "worker_processes":
			c.workers = max(c.number(d, d.arg()), 1)
		}
	}
	if servers := named(c.top, "server"); len(c.stream) == 0 && len(servers) > 0 {
		c.warn(servers[0], "this file has no stream block around it, so rules that its servers inherit are missing; import nginx.conf to get them")
		c.stream, c.fragment = c.top, true
	}
}

// declare indexes the directives that others refer to by name.
func (c *converter) declare() {
	for _, d := range c.stream {
		switch {
		case d.name == "upstream":
			c.upstreams[strings.ToLower(d.arg())] = d
		case d.name == "map" && len(d.args) == 2, d.name == "geo" && len(d.args) > 0:
			c.tables[variableName(d.args[len(d.args)-1])] = d
		case d.name == "limit_conn_zone" && len(d.args) == 2:
			name, _, _ := strings.Cut(strings.TrimPrefix(d.args[1], "zone="), ":")
			c.zones[name] = d
		}
	}
}

// mostSteps bounds the work of one import, which maps and port ranges multiply.
const mostSteps = 20_000_000

// budget counts that work down.
type budget int

func (b *budget) spend(steps int) { *b -= budget(steps) }
func (b *budget) spent() bool     { return *b < 0 }
