package logs

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// SyslogPrefix starts an access log's name that ParseSyslog reads.
const SyslogPrefix = "syslog:"

// Syslog is a receiver of RFC 3164 messages, and the header that they get.
type Syslog struct {
	Network, Address   string // "udp" or "unixgram"
	Facility, Severity int
	Tag                string
	NoHostname         bool
}

var (
	// Each name stands at its code. They are nginx's.
	facilities = strings.Fields("kern user mail daemon auth intern lpr news uucp clock authpriv ftp ntp audit alert cron " +
		"local0 local1 local2 local3 local4 local5 local6 local7")
	severities = strings.Fields("emerg alert crit error warn notice info debug")

	syslogTag  = regexp.MustCompile(`^[\w.-]{1,32}$`)
	syslogHost = regexp.MustCompile(`^[\w.-]{1,253}$`)
)

// ParseSyslog reads nginx's form: "syslog:server=ADDRESS[,facility=F][,severity=S][,tag=T][,nohostname]".
func ParseSyslog(text string) (s Syslog, err error) {
	s = Syslog{Facility: slices.Index(facilities, "local7"), Severity: slices.Index(severities, "info"), Tag: "mmgate"}
	seen := map[string]bool{}
	for parameter := range strings.SplitSeq(strings.TrimPrefix(text, SyslogPrefix), ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
		switch {
		case seen[name]:
			err = fmt.Errorf("syslog's %s is given twice; keep one", name)
		case name == "server":
			s.Network, s.Address, err = parseSyslogServer(value)
		case name == "facility":
			s.Facility, err = codeOf(name, value, facilities)
		case name == "severity":
			s.Severity, err = codeOf(name, value, severities)
		case name == "tag" && syslogTag.MatchString(value):
			s.Tag = value
		case name == "tag":
			err = errors.New(`syslog's tag has up to 32 letters, digits, "_", "." and "-"; change it`)
		case name == "nohostname" && value == "":
			s.NoHostname = true
		default:
			err = fmt.Errorf(`%.40q is not a parameter of syslog; write it like "syslog:server=unix:/dev/log,facility=local7,severity=info,tag=mmgate,nohostname"`, name)
		}
		if err != nil {
			return s, err
		}
		seen[name] = true
	}
	if s.Address == "" {
		return s, errors.New(`syslog has no server; add one, like "syslog:server=unix:/dev/log"`)
	}
	return s, nil
}

func codeOf(what, name string, names []string) (int, error) {
	code := slices.Index(names, strings.ToLower(name))
	if code < 0 {
		return 0, fmt.Errorf("%.40q is not a syslog %s; write one of %s", name, what, strings.Join(names, ", "))
	}
	return code, nil
}

func parseSyslogServer(text string) (network, address string, err error) {
	const longestSocketPath = 107
	if path, ok := strings.CutPrefix(text, "unix:"); ok {
		if !strings.HasPrefix(path, "/") || len(path) > longestSocketPath {
			return "", "", fmt.Errorf(`syslog's socket needs a full path of up to %d bytes; write it like "server=unix:/dev/log"`, longestSocketPath)
		}
		return "unixgram", path, nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), "514"
	}
	_, notIP := netip.ParseAddr(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || notIP != nil && !syslogHost.MatchString(host) {
		return "", "", errors.New(`syslog's server is not an address; write it like "server=192.0.2.1:514" or "server=unix:/dev/log"`)
	}
	return "udp", net.JoinHostPort(host, port), nil
}

const (
	// syslogTimeout bounds a lookup, and the wait for room in a unix socket.
	syslogTimeout = 5 * time.Second
	// A socket is replaced at this age, so that the receiver's name is looked up again.
	syslogRedialAfter = 30 * time.Second
	// After a failed lookup, lines are dropped for this long without another.
	syslogRetryAfter = time.Second
)

// syslogWriter sends each line as one datagram. Package log/syslog cannot serve: it sets no deadline,
// needs the receiver to be up at the start, and always writes a host name and a process id.
//
// Write may wait, so only a queue's goroutine calls it.
type syslogWriter struct {
	Syslog
	hostname string      // with a space after it, or empty
	refused  func(error) // an earlier line has drawn an ICMP error
	message  []byte
	dialled  time.Time
	dialErr  error

	mu     sync.Mutex // Close may come during a Write
	conn   net.Conn
	closed bool
}

func newSyslogWriter(s Syslog, refused func(error)) *syslogWriter {
	w := &syslogWriter{Syslog: s, refused: refused}
	if name, err := os.Hostname(); err == nil && !s.NoHostname {
		w.hostname = name + " "
	}
	return w
}

// Write sends whole lines, and returns the length of those that left.
func (w *syslogWriter) Write(lines []byte) (n int, err error) {
	for line := range bytes.Lines(lines) {
		w.message = fmt.Appendf(w.message[:0], "<%d>%s %s%s: %s",
			w.Facility*8+w.Severity, time.Now().Format(time.Stamp), w.hostname, w.Tag, bytes.TrimSuffix(line, []byte{'\n'}))
		if err := w.send(); err != nil {
			return n, err
		}
		n += len(line)
	}
	return n, nil
}

func (w *syslogWriter) send() error {
	conn, err := w.connect()
	if err != nil {
		return err
	}
	err = sendWithin(conn, w.message)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if w.Network == "udp" && errors.Is(err, syscall.ECONNREFUSED) {
		w.refused(err)
		return sendWithin(conn, w.message)
	}
	// A receiver that has restarted has a new socket at the same path, and this host may have a new address.
	w.dialled = time.Time{}
	if conn, err = w.connect(); err != nil {
		return err
	}
	return sendWithin(conn, w.message)
}

func sendWithin(conn net.Conn, message []byte) error {
	if err := conn.SetWriteDeadline(time.Now().Add(syslogTimeout)); err != nil {
		return err
	}
	_, err := conn.Write(message)
	return err
}

// connect returns the socket, which it replaces when that is due.
func (w *syslogWriter) connect() (net.Conn, error) {
	var fresh net.Conn
	if age := time.Since(w.dialled); age > syslogRedialAfter || w.dialErr != nil && (w.Network != "udp" || age > syslogRetryAfter) {
		dialer := net.Dialer{Timeout: syslogTimeout}
		fresh, w.dialErr = dialer.Dial(w.Network, w.Address)
		w.dialled = time.Now()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if fresh != nil {
		w.closeConn()
		w.conn = fresh
	}
	switch {
	case w.closed:
		w.closeConn()
		return nil, net.ErrClosed
	case w.dialErr != nil && w.Network == "udp" && w.conn != nil: // a failed lookup keeps the last good address
		w.dialErr = nil
	case w.dialErr != nil:
		w.closeConn()
		return nil, w.dialErr
	}
	return w.conn, nil
}

func (w *syslogWriter) closeConn() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

// Close ends a Write that waits, and fails all later ones.
func (w *syslogWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.closeConn()
	return nil
}
