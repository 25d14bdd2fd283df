package front

import (
	"context"
	"encoding"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/transfer"
)

// wireFields lists the fields below t as package gob sees them, which is by name and kind.
func wireFields(t *testing.T, path string, typ reflect.Type) (fields []string) {
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer:
		return wireFields(t, path, typ.Elem())
	case typ.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()):
		return []string{path + " binary"}
	case kind == reflect.Slice:
		return wireFields(t, path+"[]", typ.Elem())
	case kind == reflect.Array:
		return wireFields(t, fmt.Sprintf("%s[%d]", path, typ.Len()), typ.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	}
	for i := range typ.NumField() {
		field := typ.Field(i)
		if !field.IsExported() {
			t.Errorf("%s.%s is not exported, so it would be lost in an upgrade", path, field.Name)
		}
		fields = append(fields, wireFields(t, path+"."+field.Name, field.Type)...)
	}
	return fields
}

// Package gob drops a renamed field in silence, and several of the types belong to other packages.
func TestTheStateKeepsTheFieldsOfItsVersion(t *testing.T) {
	var have []string
	for _, message := range []any{greeting{}, batch{}, ack{}} {
		typ := reflect.TypeOf(message)
		have = append(have, wireFields(t, typ.Name(), typ)...)
	}
	path := fmt.Sprintf("testdata/state-v%d.txt", stateVersion)
	recorded, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; it should hold:\n%s", err, strings.Join(have, "\n"))
	}
	want := strings.Split(strings.TrimSpace(string(recorded)), "\n")
	for _, field := range want {
		if !slices.Contains(have, field) {
			t.Errorf("%q is gone; put it back, or raise stateVersion", field)
		}
	}
	for _, field := range have {
		if !slices.Contains(want, field) {
			t.Errorf("%q is new; add it to %s if an earlier release can do without it, or else raise stateVersion", field, path)
		}
	}
}

func TestASuccessorOfAnotherVersionGetsOnlyTheLastBatch(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]*transfer.Conn
	for i, fd := range fds {
		if ends[i], err = transfer.New(os.NewFile(uintptr(fd), "stream")); err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	successor := ends[1]
	for _, message := range []any{greeting{Versions: []int{stateVersion + 1}}, ack{}} {
		if err := successor.Send(message, nil); err != nil {
			t.Fatal(err)
		}
	}
	flushed := false
	sender := New(Options{Metrics: metrics.NewGateway()}).NewSender(ends[0])
	if _, err := sender.Run(context.Background(), func() { flushed = true }); err != nil || !flushed {
		t.Fatalf("flushed: %v, error: %v", flushed, err)
	}
	var first batch
	if _, err := successor.Receive(&first); err != nil || !first.Last {
		t.Errorf("the successor got %+v, %v", first, err)
	}
}
