package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
)

func TestStartWaitsUntilTheCertificateIsObtained(t *testing.T) {
	expiries := []string{"null", "null", `"2030-01-01T00:00:00Z"`}
	gateway := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"ok": true, "data": {"certificates": [{"expires": %s}]}}`, expiries[0])
		expiries = expiries[1:]
	})
	var out strings.Builder
	cmd := new(cobra.Command)
	cmd.SetContext(t.Context())
	cmd.SetOut(&out)
	awaitCertificates(cmd, api.NewHandlerClient(gateway))
	wantMatch(t, out.String(), "^Waiting")
	if len(expiries) > 0 {
		t.Errorf("it stopped waiting before %v", expiries)
	}
}
