package config

import (
	"fmt"
	"strings"
	"testing"
)

const subnetsFile = "\ufeff# Балансировщики\r\n10.0.0.0/8 \r\n\r\n\t192.0.2.7 # bare\r2001:db8::1/32\n::ffff:198.51.100.0/120"

func TestSubnetsFileAsPeopleWriteIt(t *testing.T) {
	got, err := ReadSubnets(writeFile(t, t.TempDir()+"/subnets", subnetsFile))
	if err != nil {
		t.Fatal(err)
	}
	same(t, "subnets", got, prefixes("10.0.0.0/8", "192.0.2.7/32", "2001:db8::/32", "198.51.100.0/24"))
}

func TestBrokenSubnetsFileNeverAllowsEveryone(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		dir + "/missing":               "missing: no such file",
		dir:                            "is a directory",
		writeFile(t, dir+"/empty", ""): "empty:1: lists no subnet",
		writeFile(t, dir+"/comments", "# none\n"):               "comments:1: lists no subnet",
		writeFile(t, dir+"/first", "10.0.0/8\n10.0.0.0/8"):      `first:1: "10.0.0/8" is not a subnet`,
		writeFile(t, dir+"/last", "::1\r\n\r\n10.0.0.0/33\r\n"): `last:3: "10.0.0.0/33" is not a subnet`,
	} {
		if got, err := ReadSubnets(path); got != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, %v; want %q", got, err, want)
		}
	}
}

func FuzzSubnets(f *testing.F) {
	for _, seed := range []string{subnetsFile[3:], "", "#", "0.0.0.0/0", "fe80::1%eth0", "::ffff:0:0/96"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		subnets, err := parseSubnets("subnets", content)
		if (err == nil) == (len(subnets) == 0) {
			t.Fatalf("got %v, %v", subnets, err)
		}
		for _, subnet := range subnets {
			if again, err := ParsePrefix(subnet.String()); err != nil || again != subnet {
				t.Errorf("%v reads back as %v, %v", subnet, again, err)
			}
		}
	})
}
