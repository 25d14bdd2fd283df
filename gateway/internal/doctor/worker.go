package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
	"mmgate/transparent"
)

// workerSpec is what the gateway expects of an MTProto proxy behind it.
type workerSpec struct {
	Modes  mtproto.Mode // that the gateway serves
	Domain string
	Rekey  *mtproto.Secret

	Files  []workerFile
	Sample []record.User // without Rekey, it should know these: the oldest user first
	// TestUser is the user as whom a worker without Rekey may be tried in full. It counts those bytes.
	TestUser *record.User
}

// workerFile is what a config.py says of the worker that runs on it.
type workerFile struct {
	pyconfig.Worker
	Path  string
	First *record.User
}

// A workerCheck is the examination of one worker.
type workerCheck struct {
	*exam
	*workerSpec
	pool   string
	target balancer.Target
	header proxyhdr.Form
	bind   transparent.Bind
	file   *workerFile // nil if none names its port
}

func (e *exam) tryWorker(ctx context.Context, b poolEntry, target balancer.Target) []Finding {
	v := workerCheck{exam: e, workerSpec: b.Worker, pool: b.Pool, target: target, header: b.Header, bind: b.Bind}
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

func (v workerCheck) hello(ctx context.Context, secret *mtproto.Secret) error {
	return upstream.Probe(ctx, v.target, upstream.Check{Timeout: v.Timeout, Header: v.header, Bind: v.bind, Domain: v.Domain}, secret)
}

// secrets sends signed hellos, which a worker answers whatever its modes, and counts for nobody.
func (v workerCheck) secrets(ctx context.Context) Finding {
	if v.Rekey != nil {
		if err := v.hello(ctx, v.Rekey); err != nil {
			return v.refused(ctx, err, v.Rekey, "the pool's rekey secret", fmt.Sprintf("put the value of pool.%s.rekey first in the worker's USERS, and restart it", v.pool))
		}
		return OK.say("it has the pool's rekey secret")
	}
	if len(v.Sample) == 0 {
		return Skipped.say("there is no user whose secret it could be asked for").withFix("add one with `mmgate user add`, or list its config.py in users.files")
	}
	first := &v.Sample[0]
	if v.file != nil && v.file.First != nil {
		first = v.file.First
	}
	const fix = "give the worker the gateway's users and send it SIGUSR2, or set the pool's rekey so that it needs one secret alone"
	if err := v.hello(ctx, &first.Secret); err != nil {
		return v.refused(ctx, err, &first.Secret, fmt.Sprintf("the secret of user %q", first.Name), fix)
	}
	for _, u := range v.Sample {
		if u.Secret == first.Secret {
			continue
		}
		if err := v.hello(ctx, &u.Secret); err != nil {
			return Warning.say("it has the secret of user %q, but not that of %q", first.Name, u.Name).withFix(fix)
		}
	}
	return OK.say("it has the secrets of the oldest and the newest users")
}

// refused explains a hello that got no signed answer. A worker treats a wrong PROXY setting as it
// does a wrong secret, so the other setting is tried too.
func (v workerCheck) refused(ctx context.Context, err error, secret *mtproto.Secret, which, fix string) Finding {
	other := v
	if other.header = proxyhdr.None; v.header == proxyhdr.None {
		other.header = proxyhdr.V2
	}
	mismatch := other.hello(ctx, secret) == nil
	switch {
	case mismatch && v.header == proxyhdr.None:
		return Failure.say("it wants a PROXY header, and the pool sends none").
			withFix(`set source = "proxy-v2" in pool.%s, or PROXY_PROTOCOL = False in the worker`, v.pool)
	case mismatch:
		return Failure.say("the pool sends a PROXY header, and it wants none").
			withFix(`set PROXY_PROTOCOL = True in the worker, or source = "transparent" in pool.%s`, v.pool)
	case errors.Is(err, context.DeadlineExceeded):
		return Failure.say("it takes connections, but does not answer a hello signed with %s within %v", which, v.Timeout).
			withFix("restart it if it is frozen or overloaded; with MASK = False it is also silent when it lacks the secret")
	}
	return Failure.say("it does not know %s, or its clock is far from this host's", which).withFix("%s", fix)
}

// needed returns the modes in which clients reach the worker. Rekeying takes FakeTLS off, and
// leaves the padded framing that such clients use. WEB clients use it too.
func (v workerCheck) needed() mtproto.Mode {
	if v.Modes.Has(mtproto.Web) {
		v.Modes = v.Modes&^mtproto.Web | mtproto.Secure
	}
	if v.Rekey != nil && v.Modes.Has(mtproto.TLS) {
		return v.Modes&^mtproto.TLS | mtproto.Secure
	}
	return v.Modes
}

// modes asks a DC through the worker in each mode, since a hello does not show that a mode is off.
func (v workerCheck) modes(ctx context.Context) Finding {
	secret := v.Rekey
	if secret == nil && v.TestUser != nil {
		secret = &v.TestUser.Secret
		if err := v.hello(ctx, secret); err != nil {
			return Failure.say("it does not know the secret of user %q", v.TestUser.Name).withFix("name a user of the worker's with --user")
		}
	}
	if secret == nil {
		return v.modesFromFile()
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
		return OK.say("Telegram answers through it in mode %s", list(v.needed()))
	}
	f := Failure.say("Telegram does not answer through it in mode %s: %v", list(failed), why).withFix("%s", v.turnOn(failed))
	if failed == v.needed() && !errors.Is(why, errGarbage) { // a worker sends a client of a disabled mode to its mask site
		f.Fix = "read the worker's log for why it cannot reach Telegram; if it can, " + f.Fix
	}
	return f
}

func (v workerCheck) modesFromFile() Finding {
	const inFull = "`mmgate doctor --user NAME` tries them in full, and the worker counts a few hundred bytes for that user"
	switch {
	case v.file == nil:
		return Skipped.say("its modes are unknown, since no file in users.files names its port").withFix(inFull)
	case v.needed()&^v.file.Modes != 0:
		off := v.needed() &^ v.file.Modes
		return Failure.say("the gateway serves mode %s, which %s turns off", list(off), v.file.Path).withFix("%s", v.turnOn(off))
	}
	return OK.say("%s turns on mode %s; --user NAME would ask Telegram through it", v.file.Path, list(v.needed()))
}

func (v workerCheck) turnOn(modes mtproto.Mode) string {
	fix := fmt.Sprintf(`set "%s": True in the worker's MODES, and restart it`, strings.Join(modes.Names(), `": True, "`))
	if v.Rekey == nil {
		fix += ", or take that out of mtproto.modes"
	}
	return fix
}

func list(modes mtproto.Mode) string { return strings.Join(modes.Names(), " and ") }

func (v workerCheck) exchange(ctx context.Context, mode mtproto.Mode, secret *mtproto.Secret) error {
	network, address := "tcp", v.target.Addr.String()
	if v.target.Path != "" {
		network, address = "unix", v.target.Path
	}
	dialling, cancel := v.step(ctx)
	defer cancel()
	conn, err := v.bind.DialContext(dialling, network, address)
	if err != nil {
		return err
	}
	c := dcClient{dc: telegram.DefaultDC, mode: mode, secret: secret, domain: v.Domain}
	// A worker with an ad tag passes the client's address on, so the header names one.
	client := netip.AddrPortFrom(testClient(netip.IPv4Unspecified()), 1024)
	switch v.header {
	case proxyhdr.V1:
		c.preamble = proxyhdr.AppendV1(nil, client, client)
	case proxyhdr.V2:
		c.preamble = proxyhdr.AppendV2(nil, client, client, "")
	}
	return v.call(ctx, conn, c, "Telegram")
}
