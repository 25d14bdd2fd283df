package starter

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
)

// workersDir is the folder, beside the config, for the files of a move.
const workersDir = "workers"

// planMove writes the config that takes over from the workers at paths, and adds the rest to r.
func planMove(ctx context.Context, d *draft.Draft, o Options, paths []string, r *Result) error {
	listening, err := localnet.Listeners()
	if err != nil {
		return err
	}
	workers, python, err := readWorkers(ctx, o, paths, listening, r)
	if err != nil {
		return err
	}
	if err := reviewSettings(o.Mode, workers, r); err != nil {
		return err
	}
	m, err := sharedDisguise(o, workers, r)
	if err != nil {
		return err
	}
	entry, err := findEntry(o, workers, r)
	if err != nil {
		return err
	}
	configPath, err := filepath.Abs(o.Path)
	if err != nil {
		return err
	}
	if strings.ContainsFunc(configPath, unicode.IsControl) { // a line break would end a unit's setting
		return fmt.Errorf("%q has a control character; name another file with -c", configPath)
	}
	ports := portPicker{taken: slices.Concat(entry.ports(), portsInUse(workers, listening))}
	plan := switchover{config: configPath, dir: filepath.Join(filepath.Dir(configPath), workersDir), service: o.Service, entry: entry}

	switch o.Mode {
	case Front:
		entry.write(d, "workers", workers[0])
		err = writePool(d, workers, nil)
		adviseFront(workers, r)
	case Rekey:
		secret := mtproto.NewSecret()
		rekeyed := make([]worker, len(workers))
		for i, w := range workers {
			rekeyed[i] = w.onLoopback(ports.next(firstRekeyedPort))
			plan.rekeyedPorts = append(plan.rekeyedPorts, rekeyed[i].Port)
			r.Files = append(r.Files, rekeyedFile(plan.dir, rekeyed[i], secret))
		}
		var install installation
		if install, err = findInstallation(o, workers[0], listening, r); err != nil {
			return err
		}
		r.Files = append(r.Files, workerUnit(plan.dir, install))
		entry.write(d, "workers", workers[0])
		err = writePool(d, rekeyed, &secret)
	case Direct:
		entry.write(d, config.ToTelegram, workers[0])
	}
	if err != nil {
		return err
	}
	writeMTProto(d, o, m)
	writeTelegram(d, o.Mode, workers[0])
	if err := writeUsers(d, filepath.Dir(o.Path), workers, python); err != nil {
		return err
	}
	if o.Mode != Front {
		plan.addTo(r, workers, &ports)
	}
	return nil
}

func writeUsers(d *draft.Draft, dir string, workers []worker, python string) (err error) {
	files := make([]string, len(workers))
	for i, w := range workers {
		if files[i], err = pathFrom(dir, w.path); err != nil {
			return err
		}
	}
	d.Blank()
	d.Table("users")
	d.Comment("Read and watched, with their limits. Bots may go on rewriting them.")
	d.Set("files", draft.List(files), "")
	if python != "" {
		d.Set("python", draft.Value(python), "runs the files that are programs")
	}
	return nil
}

// portPicker hands out ports that nothing else has.
type portPicker struct{ taken []int }

// next returns the first free port from start on, going round to the first unprivileged one.
func (p *portPicker) next(start int) int {
	const first, last = 1024, 65535
	port := start
	for port > last || slices.Contains(p.taken, port) {
		if port++; port > last {
			port = first
		}
	}
	p.taken = append(p.taken, port)
	return port
}

func portsInUse(workers []worker, listening []localnet.Listener) []int {
	const suggestedForMetrics = 9090
	ports := []int{suggestedForMetrics}
	for _, w := range workers {
		ports = append(ports, w.Port, w.MetricsPort, w.MaskPort)
	}
	for _, l := range listening {
		ports = append(ports, int(l.Addr.Port()))
	}
	return ports
}
