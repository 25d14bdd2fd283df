package compact

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// fill gives every field a random value or none, so that a field which the format lacks fails the test.
func fill(rng *rand.Rand, v reflect.Value) {
	if rng.IntN(4) == 0 {
		return
	}
	number := int64(rng.Uint64()) >> rng.IntN(64)
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int64:
		v.SetInt(number)
	case reflect.Uint8:
		v.SetUint(rng.Uint64N(256))
	case reflect.String:
		v.SetString(strings.Repeat("я", rng.IntN(100)))
	case reflect.Array:
		for i := range v.Len() {
			fill(rng, v.Index(i))
		}
	case reflect.Struct:
		if limit, ok := v.Addr().Interface().(*record.Limit); ok {
			*limit = record.LimitOf([]int64{number, 1<<63 - 1}[rng.IntN(2)])
			return
		}
		for i := range v.NumField() {
			fill(rng, v.Field(i))
		}
	default:
		panic(v.Type())
	}
}

func randomEntry(rng *rand.Rand, n int) Entry {
	e := Entry{Name: fmt.Sprint("user ", n), Domain: strings.Repeat("d", rng.IntN(3))}
	binary.BigEndian.PutUint64(e.Secret[:], uint64(n))
	for layer := range store.Layers {
		if rng.IntN(2) == 0 {
			continue
		}
		u := &store.User{User: record.User{Secret: e.Secret}}
		fill(rng, reflect.ValueOf(u).Elem())
		u.Name, u.Layer, e.Layers[layer] = e.Name, layer, u
	}
	for range rng.IntN(3) {
		var row store.Totals
		fill(rng, reflect.ValueOf(&row).Elem())
		row.Name = e.Name
		e.Totals = append(e.Totals, row)
	}
	return e
}

func TestTheTableAgreesWithAMap(t *testing.T) {
	const names, steps = 3000, 30_000
	rng := rand.New(rand.NewPCG(1, 2))
	table, model := New(), map[string]Entry{}
	var added, tidied int
	for step := range steps {
		e := randomEntry(rng, rng.IntN(names))
		want, has := model[e.Name]
		byName, nameFound := table.ByName(e.Name)
		bySecret, secretFound := table.BySecret(e.Secret)
		if nameFound != has || secretFound != has {
			t.Fatalf("%s is found by name: %v, and by secret: %v; want %v", e.Name, nameFound, secretFound, has)
		}
		ok := table.Add(&e)
		switch {
		case has && (ok || !reflect.DeepEqual(byName.Entry(), want) || bySecret.Name() != e.Name):
			t.Fatalf("added twice: %v; got %+v, want %+v", ok, byName.Entry(), want)
		case has:
			table.Remove(byName)
			delete(model, e.Name)
		case ok:
			model[e.Name] = e
			added++
		}
		for step%100 == 0 && table.Tidy() {
			tidied++
		}
	}
	if added < steps/3 || tidied == 0 || len(table.chunks) > 8 {
		t.Errorf("%d entries were added and %d chunks freed, and there are %d", added, tidied, len(table.chunks))
	}

	snapshot := table.All()
	for r := range snapshot {
		table.Remove(r)
		table.Tidy()
	}
	for r := range snapshot {
		if !reflect.DeepEqual(r.Entry(), model[r.Name()]) {
			t.Fatalf("the snapshot has %+v", r.Entry())
		}
		delete(model, r.Name())
	}
	if len(model) > 0 || table.Len() > 0 {
		t.Errorf("the snapshot lacks %d entries, and the table keeps %d", len(model), table.Len())
	}
}

func TestAHashThatIsTakenFindsNobodyElse(t *testing.T) {
	table := New()
	table.Add(&Entry{Name: "ann", Secret: mtproto.Secret{1}})
	table.byName[table.nameKey("bob")], table.bySecret[table.secretKey(mtproto.Secret{2})] = 0, 0 // as if they had ann's hashes
	_, byName := table.ByName("bob")
	_, bySecret := table.BySecret(mtproto.Secret{2})
	if added := table.Add(&Entry{Name: "bob", Secret: mtproto.Secret{3}}); byName || bySecret || added {
		t.Errorf("found by name: %v, by secret: %v; added: %v", byName, bySecret, added)
	}
}
