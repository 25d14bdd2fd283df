package starter

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// The systemd units of a move.
const (
	gatewayUnitName = "mmgate"
	workerUnitName  = "mmgate-worker@"
	closingUnitName = "mmgate-close-workers"
)

// workerUnit is the template that starts the rekeyed worker of a port.
func workerUnit(dir string, in installation) File {
	return File{filepath.Join(dir, workerUnitName+".service"), fmt.Appendf(nil, `[Unit]
Description=Rekeyed mtprotoproxy worker on port %%i, behind mmgate
Wants=network-online.target
After=network-online.target
# So that at shutdown the gateway drains its clients first.
Before=mmgate.service
StartLimitIntervalSec=0

[Service]
# systemd hands the worker a copy, so its user needs no access to mmgate's files.
LoadCredential=config.py:%s/config%%i.py
ExecStart=%s %s ${CREDENTIALS_DIRECTORY}/config.py
# A worker looks up its public address before it listens, which can take 20 s.
ExecStartPost=/bin/bash -c 'until true 2>/dev/null </dev/tcp/127.0.0.1/%%i; do sleep 0.2; done'
Restart=always
RestartSec=2
# There it prints links, which hold its secret. Its errors still reach the journal.
StandardOutput=null
StandardError=journal

User=%s
LimitNOFILE=1048576
# Root needs the first to read a home folder. A Python that setcap gave the second cannot start without it.
CapabilityBoundingSet=CAP_DAC_READ_SEARCH CAP_NET_BIND_SERVICE
NoNewPrivileges=yes
PrivateDevices=yes
ProtectHome=read-only
ProtectSystem=strict

[Install]
WantedBy=multi-user.target
`, noSpecifiers(dir), unitWord(in.python), strings.ReplaceAll(unitWord(in.script), "$", "$$"), in.userName())}
}

// closingUnit keeps other hosts from the old workers' ports. Unlike a change to their files, that
// needs no restart, so their connections go on, and a bot that rewrites the files cannot undo it.
func closingUnit(dir string, ports []int) File {
	return File{filepath.Join(dir, closingUnitName+".service"), fmt.Appendf(nil, `[Unit]
Description=Close the old mtprotoproxy workers to other hosts, so that nobody goes round mmgate
# That service empties the rules when it starts or reloads.
After=nftables.service
PartOf=nftables.service
ReloadPropagatedFrom=nftables.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=nft %[1]q
ExecReload=nft %[1]q
ExecStop=nft "add table inet %[2]s; delete table inet %[2]s"

[Install]
WantedBy=multi-user.target
`, fmt.Sprintf("add table inet %s; flush table inet %[1]s; add chain inet %[1]s input { type filter hook input priority 0; }; "+
		"add rule inet %[1]s input iif != lo tcp dport { %s } tcp flags & (syn|ack) == syn drop", closingTable, joinPorts(ports)), closingTable)}
}

const closingTable = "closed_workers"

func joinPorts(ports []int) string {
	words := make([]string, len(ports))
	for i, port := range ports {
		words[i] = strconv.Itoa(port)
	}
	return strings.Join(words, ", ")
}

// unitWord quotes a word of a unit's command line, where escapes are those of C.
func unitWord(word string) string { return noSpecifiers(strconv.Quote(word)) }

func noSpecifiers(text string) string { return strings.ReplaceAll(text, "%", "%%") }
