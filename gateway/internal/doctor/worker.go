package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
)

// Worker is what the gateway expects of an MTProto proxy behind it.
type Worker struct {
	Modes  mtproto.Mode // that the gateway serves
	Domain string
	Rekey  *mtproto.Secret

	Files  []WorkerFile
	Sample []record.User // without Rekey, it should know these: the oldest user first
	// Payer is the user as whom a worker without Rekey may be tried in full. It counts those bytes.
	Payer *record.User
}

// WorkerFile is what a config.py says of the worker that runs on it.
type WorkerFile struct {
	pyconfig.Worker
	Path  string
	First *record.User
}

// A visit is the examination of one worker.
type visit struct {
	*Exam
	*Worker
	pool   string
	target balancer.Target
	header proxyhdr.Form
	file   *WorkerFile // nil if none names its port
}

func (e *Exam) tryWorker(ctx context.Context, b Backend, target balancer.Target) []Finding {
	v := visit{Exam: e, Worker: b.Worker, pool: b.Pool, target: target, header: b.Header}
	for i, f := range v.Files {
		if v.file == nil && (target.Path != "" && f.ListenUnix == target.Path || target.Path == "" && f.Port == int(target.Addr.Port())) {
			v.file = &v.Files[i]
		}
	}
	found := []Finding{v.secrets(ctx)}
	if found[0].Status == OK || found[0].Status == Warning {
		found = append(found, v.modes(ctx))
	}
	for i := range found {
		found[i].Check = "worker"
	}
	return found
}

func (v visit) hello(ctx context.Context, secret *mtproto.Secret) error {
	return upstream.Probe(ctx, v.target, upstream.Check{Timeout: v.timeout, Header: v.header, Domain: v.Domain}, secret)
}

// secrets sends signed hellos, which a worker answers whatever its modes, and counts for nobody.
func (v visit) secrets(ctx context.Context) Finding {
	if v.Rekey != nil {
		if err := v.hello(ctx, v.Rekey); err != nil {
			return v.refused(ctx, err, v.Rekey, "the pool's rekey secret", fmt.Sprintf("put the value of pool.%s.rekey first in the worker's USERS, and restart it", v.pool))
		}
		return OK.Say("it has the pool's rekey secret")
	}
	if len(v.Sample) == 0 {
		return Skipped.Say("there is no user whose secret it could be asked for").Fix("add one with `mmgate user add`, or list its config.py in users.files")
	}
	first := &v.Sample[0]
	if v.file != nil && v.file.First != nil {
		first = v.file.First
	}
	const cure = "give the worker the gateway's users and send it SIGUSR2, or set the pool's rekey so that it needs one secret alone"
	if err := v.hello(ctx, &first.Secret); err != nil {
		return v.refused(ctx, err, &first.Secret, fmt.Sprintf("the secret of user %q", first.Name), cure)
	}
	for _, u := range v.Sample {
		if u.Secret != first.Secret && v.hello(ctx, &u.Secret) != nil {
			return Warning.Say("it has the secret of user %q, but not that of %q", first.Name, u.Name).Fix(cure)
		}
	}
	return OK.Say("it has the secrets of the oldest and the newest users")
}

// refused explains a hello that got no signed answer. A worker treats a wrong PROXY setting as it
// does a wrong secret, so the other setting is tried too.
func (v visit) refused(ctx context.Context, err error, secret *mtproto.Secret, which, cure string) Finding {
	other := v
	if other.header = proxyhdr.None; v.header == proxyhdr.None {
		other.header = proxyhdr.V2
	}
	switch mismatch := other.hello(ctx, secret) == nil; {
	case mismatch && v.header == proxyhdr.None:
		return Failure.Say("it wants a PROXY header, and the pool sends none").
			Fix(`set source = "proxy-v2" in pool.%s, or PROXY_PROTOCOL = False in the worker`, v.pool)
	case mismatch:
		return Failure.Say("the pool sends a PROXY header, and it wants none").
			Fix(`set PROXY_PROTOCOL = True in the worker, or source = "transparent" in pool.%s`, v.pool)
	case errors.Is(err, context.DeadlineExceeded):
		return Failure.Say("it takes connections, but does not answer a hello signed with %s within %v", which, v.timeout).
			Fix("restart it if it is frozen or overloaded; with MASK = False it is also silent when it lacks the secret")
	}
	return Failure.Say("it does not know %s, or its clock is far from this host's", which).Fix("%s", cure)
}

// needed returns the modes in which clients reach the worker. Rekeying takes FakeTLS off, and
// leaves the padded framing that such clients use.
func (v visit) needed() mtproto.Mode {
	if v.Rekey != nil && v.Modes.Has(mtproto.TLS) {
		return v.Modes&^mtproto.TLS | mtproto.Secure
	}
	return v.Modes
}

// modes asks a DC through the worker in each mode, since nothing less shows that one is off.
func (v visit) modes(ctx context.Context) Finding {
	secret := v.Rekey
	if secret == nil && v.Payer != nil {
		secret = &v.Payer.Secret
		if v.hello(ctx, secret) != nil {
			return Failure.Say("it does not know the secret of user %q", v.Payer.Name).Fix("name a user of the worker's with --user")
		}
	}
	if secret == nil {
		return v.modesOnPaper()
	}
	var failed mtproto.Mode
	var why error
	for _, mode := range []mtproto.Mode{mtproto.Classic, mtproto.Secure, mtproto.TLS} {
		if v.needed().Has(mode) {
			if err := v.exchange(ctx, mode, secret); err != nil {
				failed, why = failed|mode, err
			}
		}
	}
	if failed == 0 {
		return OK.Say("Telegram answers through it in mode %s", list(v.needed()))
	}
	f := Failure.Say("Telegram does not answer through it in mode %s: %v", list(failed), why).Fix("%s", v.turnOn(failed))
	if failed == v.needed() && !errors.Is(why, errGarbage) { // garbage is its mask site's answer
		f.Cure = "read the worker's log for why it cannot reach Telegram; if it can, " + f.Cure
	}
	return f
}

func (v visit) modesOnPaper() Finding {
	const inFull = "`mmgate doctor --user NAME` tries them in full, and the worker counts a few hundred bytes for that user"
	switch {
	case v.file == nil:
		return Skipped.Say("its modes are unknown, since no file in users.files names its port").Fix(inFull)
	case v.needed()&^v.file.Modes != 0:
		off := v.needed() &^ v.file.Modes
		return Failure.Say("the gateway serves mode %s, which %s turns off", list(off), v.file.Path).Fix("%s", v.turnOn(off))
	}
	return OK.Say("%s turns on mode %s; --user NAME would ask Telegram through it", v.file.Path, list(v.needed()))
}

func (v visit) turnOn(modes mtproto.Mode) string {
	cure := fmt.Sprintf(`set "%s": True in the worker's MODES, and restart it`, strings.Join(modes.Names(), `": True, "`))
	if v.Rekey == nil {
		cure += ", or take that out of mtproto.modes"
	}
	return cure
}

func list(modes mtproto.Mode) string { return strings.Join(modes.Names(), " and ") }

func (v visit) exchange(ctx context.Context, mode mtproto.Mode, secret *mtproto.Secret) error {
	network, address := "tcp", v.target.Addr.String()
	if v.target.Path != "" {
		network, address = "unix", v.target.Path
	}
	conn, err := (&net.Dialer{Timeout: v.timeout}).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	c := caller{dc: telegram.DefaultDC, mode: mode, secret: secret, domain: v.Domain}
	// A worker with an ad tag passes the client's address on, so the header names one.
	client := netip.AddrPortFrom(standIn(netip.IPv4Unspecified()), 1024)
	switch v.header {
	case proxyhdr.V1:
		c.preamble = proxyhdr.AppendV1(nil, client, client)
	case proxyhdr.V2:
		c.preamble = proxyhdr.AppendV2(nil, client, client, "")
	}
	return v.call(ctx, conn, c, "Telegram")
}
