package fleet

import "context"

// Probe asks whether Redis would take this edge's rounds: it runs a script that needs the right to
// write, and changes nothing. It needs no Start, and no directory.
func (f *Fleet) Probe(ctx context.Context) error {
	if err := f.client.Eval(ctx, "return redis.call('DEL', KEYS[1])", []string{f.key("probe")}).Err(); err != nil {
		return f.explain(err)
	}
	return nil
}
