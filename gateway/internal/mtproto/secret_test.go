package mtproto

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestLinkSecretsAreToldApartByLength(t *testing.T) {
	for _, first := range []byte{0x01, securePrefix, tlsPrefix} {
		want := Secret{first, 15: 0xff}
		inBase64 := base64.URLEncoding.EncodeToString(append(append([]byte{tlsPrefix}, want[:]...), "a.io"...))
		for text, wantMode := range map[string]Mode{
			want.Hex(): Classic, strings.ToUpper("dd" + want.Hex()): Secure, "ee" + want.Hex() + "612e696f": TLS, inBase64: TLS,
		} {
			got, mode, domain, err := ParseLinkSecret(text)
			if err != nil || got != want || mode != wantMode || (domain == "a.io") != (mode == TLS) {
				t.Errorf("%s: %s, %v, %q, %v", text, got.Hex(), mode, domain, err)
			}
		}
	}
}

func TestBadSecretsAreRefusedWithoutBeingQuoted(t *testing.T) {
	good := NewSecret().Hex()
	for _, text := range []string{good[1:], good + "0", "ab" + good, "dd" + good + "00", good[:31] + "?"} {
		_, strict := ParseSecret(text)
		_, _, _, lenient := ParseLinkSecret(text)
		if strict == nil || lenient == nil || strings.Contains(strict.Error()+lenient.Error(), good[2:20]) {
			t.Errorf("%s: %v; %v", text, strict, lenient)
		}
	}
}

func TestASecretDoesNotPrint(t *testing.T) {
	var out strings.Builder
	fmt.Fprintf(&out, "%v %#v %s", testSecret, testSecret, []Secret{testSecret})
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "secret", testSecret)
	if strings.Count(out.String(), redacted) != 4 {
		t.Error(out.String())
	}
}

func TestLinks(t *testing.T) {
	l := Link{Host: "[2001:db8::1]", Port: 443, Secret: testSecret, Mode: TLS, Domain: "a.io"}
	const query = "proxy?server=2001:db8::1&port=443&secret=ee01020300000000000000000000000000612e696f"
	if l.URL() != "tg://"+query {
		t.Error(l.URL())
	}
}

func TestModes(t *testing.T) {
	if m, err := ParseModes("tls", "classic", "tls"); err != nil || m != TLS|Classic || m.String() != "classic,tls" {
		t.Error(m, err)
	}
	if _, err := ParseModes("dd"); err == nil {
		t.Error("an unknown mode passes")
	}
}

func FuzzLinkSecret(f *testing.F) {
	f.Add(testSecret.LinkSecret(TLS, "example.org"))
	f.Add("3QECAwAAAAAAAAAAAAAAAAA=")
	f.Fuzz(func(t *testing.T, text string) {
		secret, mode, domain, err := ParseLinkSecret(text)
		if err != nil {
			return
		}
		s, m, d, err := ParseLinkSecret(secret.LinkSecret(mode, domain))
		if err != nil || s != secret || m != mode || d != domain {
			t.Fatalf("%q does not survive being written again: %v", text, err)
		}
	})
}
