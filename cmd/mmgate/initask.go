package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mmgate/gateway/ops"
)

// askForConfig asks on the terminal for what cannot be found out, until the answers make a config.
func askForConfig(cmd *cobra.Command, defaults ops.InitOptions) error {
	p := &prompter{in: bufio.NewScanner(os.Stdin), out: cmd.OutOrStdout()}
	for {
		o, workers := p.askForOptions(defaults)
		if p.ended {
			return errors.New("the input has ended, and no config was written")
		}
		err := writeConfigAndNotes(cmd, o, workers)
		if err == nil {
			return nil
		}
		report(cmd.ErrOrStderr(), "mmgate: ", err.Error())
		fmt.Fprint(p.out, "Answer again, or stop with Ctrl-C.\n\n")
	}
}

// A prompter asks nothing more once its input has ended.
type prompter struct {
	in    *bufio.Scanner
	out   io.Writer
	ended bool
}

// ask returns the answer, which is empty if the operator takes the default.
func (p *prompter) ask(explanation, label, byDefault string) string {
	if p.ended {
		return ""
	}
	fmt.Fprintf(p.out, "%s\n%s [%s]: ", explanation, label, byDefault)
	p.ended = !p.in.Scan()
	fmt.Fprintln(p.out)
	if answer := strings.TrimSpace(p.in.Text()); answer != byDefault {
		return answer
	}
	return ""
}

func (p *prompter) askForOptions(o ops.InitOptions) (_ ops.InitOptions, workers []string) {
	workers = expandFiles(p.ask("If mtprotoproxy workers run here, name their config.py files, such as /opt/proxy/config*.py.", "Workers", "none"))
	if len(workers) == 0 { // workers bring their own domain
		o.Domain = p.ask("To everyone but your users, the proxy looks like an HTTPS site. Name one that\nis not blocked where they live, or a domain of yours that points at this host.", "Domain", "www.google.com")
	}
	if o.Domain != "" {
		o.Site = p.ask("If that domain is yours, name a folder of pages or an http:// server to show as\nits site. That gets a certificate from Let's Encrypt, and accepts its terms.", "Site", "none")
	}
	if portIsTaken(":443") {
		const spare = "8443"
		o.Listen = cmp.Or(p.ask("Another program has port 443. Name the port for clients; to take over from\nnginx and its workers instead, stop here and see `mmgate init --help`.", "Port", spare), spare)
	}
	return o, workers
}

// expandFiles reads an answer as one file's name, or else as a shell would.
func expandFiles(answer string) (files []string) {
	if _, err := os.Stat(answer); err == nil {
		return []string{answer}
	}
	for word := range strings.FieldsSeq(answer) {
		matches, _ := filepath.Glob(word) // a bad pattern is reported as a missing file
		if len(matches) == 0 {
			matches = []string{word}
		}
		files = append(files, matches...)
	}
	return files
}

func portIsTaken(addr string) bool {
	listener, err := net.Listen("tcp", addr)
	if err == nil {
		listener.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}
