package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"mmgate/gateway"
	"mmgate/gateway/api"
)

// mmproxyFlagSet returns go-mmproxy's flags with its defaults, and ours beside
// them. Package flag reads them, as it does there: with one dash or two.
func mmproxyFlagSet(f *gateway.MMProxyFlags) *flag.FlagSet {
	set := flag.NewFlagSet("mmgate", flag.ContinueOnError)
	set.StringVar(&f.Listen, "l", "0.0.0.0:8443", "`address` to listen on; a wildcard takes both families")
	set.StringVar(&f.Target4, "4", "127.0.0.1:443", "`address` that IPv4 clients go to")
	set.StringVar(&f.Target6, "6", "[::1]:443", "`address` that IPv6 clients go to")
	set.StringVar(&f.Protocol, "p", "tcp", "`protocol`: tcp or udp")
	set.IntVar(&f.Mark, "mark", 0, "SO_MARK of the connections to the targets")
	set.IntVar(&f.Verbosity, "v", 0, "1 logs each connection's errors, 2 its every step")
	set.StringVar(&f.AllowedSubnets, "allowed-subnets", "", "`file` of the subnets that may connect, one a line (default: this host and private networks)")
	set.IntVar(&f.Listeners, "listeners", 1, "accepted, and has no effect: there is a socket for each core")
	set.IntVar(&f.CloseAfter, "close-after", 60, "idle `seconds` after which a UDP flow ends")
	set.StringVar(&f.Routing, "routing", "auto", "`mode`: auto installs the rules and routes that replies need, off leaves them to you")
	set.BoolVar(&f.DynamicDestination, "dynamic-destination", false, "go to the PROXY header's destination, if -allowed-destinations lists it")
	set.StringVar(&f.AllowedDestinations, "allowed-destinations", "", "`list` of subnets with optional ports, such as 127.0.0.1:22,10.0.0.0/8:8000-8099")
	set.BoolVar(&f.ListenTransparent, "listen-transparent", false, "accept connections that TPROXY diverts here")
	f.DrainTimeout = 5 * time.Second
	set.Var((*api.Duration)(&f.DrainTimeout), "drain-timeout", "how long open connections get after SIGTERM, as a `duration`")
	return set
}

// wantsMMProxy reports whether a command line is go-mmproxy's: it starts with
// one of its flags, or the binary has its name and no command is given.
func wantsMMProxy(program string, args []string) bool {
	if len(args) > 0 && strings.HasPrefix(args[0], "-") {
		name, _, _ := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		if mmproxyFlagSet(new(gateway.MMProxyFlags)).Lookup(name) != nil {
			return true
		}
	}
	return strings.HasPrefix(filepath.Base(program), "go-mmproxy") && (len(args) == 0 || strings.HasPrefix(args[0], "-"))
}

// runMMProxy serves as go-mmproxy does, and returns the exit status. Past the
// flags, all that it prints is JSON lines on standard error.
func runMMProxy(args []string, stderr io.Writer) int {
	var flags gateway.MMProxyFlags
	set := mmproxyFlagSet(&flags)
	set.SetOutput(stderr)
	if err := set.Parse(args); errors.Is(err, flag.ErrHelp) {
		return exitDone
	} else if err != nil {
		return exitUsage // Parse has said why
	}
	signals := catchSignals()
	cfg, err := flags.Config()
	if err != nil {
		return fatal(stderr, "bad flag value", err)
	}
	if set.NArg() > 0 {
		cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("%q is not a flag, so it and all that follows it are ignored", set.Arg(0)))
	}
	if err := serve(cfg, signals, stderr, func(*gateway.Gateway) {}); err != nil {
		return fatal(stderr, "failed to serve", err)
	}
	return exitDone
}

// fatal writes a last line in the shape of go-mmproxy's log.
func fatal(w io.Writer, message string, cause error) int {
	_ = json.NewEncoder(w).Encode(struct { // nothing is left to tell if stderr fails
		Level string  `json:"level"`
		Time  float64 `json:"ts"`
		Msg   string  `json:"msg"`
		Error string  `json:"error"`
	}{"fatal", float64(time.Now().UnixMicro()) / 1e6, message, cause.Error()})
	return exitFailed
}
