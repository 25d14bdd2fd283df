package api

import (
	"strings"
	"testing"

	"mmgate/test/internal/testbed"
)

func TestTelemtsStatusRoutesFollowTheGateway(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	b.Connect(testbed.Direct, "alice")
	b.Connect(testbed.Spliced, "alice")
	b.WantRefused(testbed.Direct, "", "nobody", "stranger")
	b.must("POST", "/v1/backends/127.0.0.1:8083/drain", "")
	for path, parts := range map[string][]string{
		"runtime/gates":                    {`"accepting_new_connections":true`, `"route_mode":"direct"`, `"use_middle_proxy":false`},
		"runtime/connections/summary":      {`"active_users":1,"current_connections":2`, `{"username":"alice","current_connections":2`},
		"runtime/upstream-quality":         {`"configured_total":6`, `"unhealthy_total":1`, `"address":"127.0.0.1:8083","dc":[],"healthy":false`},
		"runtime/tls-fingerprints?limit=5": {`"data":null,"enabled":false`},
		"runtime/events/recent?limit=1":    {`"context":"username=alice via=api","event_type":"api.user.create.ok"`},
		"stats/dcs":                        {`"middle_proxy_enabled":false`},
		"stats/zero/all":                   {`"connections_bad_total":1`, `{"class":"stranger","total":1}`},
		"limits/effective":                 {`"client_handshake_secs":10`},
		"security/posture":                 {`"log_level":"normal"`, `"proxy_protocol_enabled":false`},
	} {
		got := b.must("GET", "/v1/"+path, "").body
		for _, part := range parts {
			if !strings.Contains(got, part) {
				t.Errorf("%s lacks %s: %s", path, part, got)
			}
		}
	}
}
