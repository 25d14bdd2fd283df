// Package model runs the binary through random sequences of an operator's day and its
// accidents, and compares it after each step with a plain in-memory model.
//
// These invariants hold after any sequence of changes, imports, file edits, reloads,
// upgrades, kills, full disks, cancelled requests and clock jumps:
//
//  1. Admission. A client gets in exactly if its secret is that of a user who is enabled,
//     has not expired and is within their limits. A client who no longer qualifies is
//     disconnected.
//  2. Changes. An acknowledged change is kept. A refused change and a dry run change
//     nothing. A cancelled change happens whole or not at all.
//  3. Billing. Every billed byte is in the history once, under the name that moved it. Only
//     a kill or a power loss drops any: those of the last 5 s, or since the disk filled.
//  4. Quotas. Used bytes fall only by a reset, at the start of a period, or when a name
//     passes to a new customer.
//  5. An export and then an import give the same users, secrets, limits, notes and used bytes.
//  6. A backup and then a restore give those and the history too.
//
// This package covers everything but the clock. TestDirectoryAgreesWithTheModel, in
// gateway/internal/users, covers clock jumps, quota periods, the exact edge of a quota, and
// names in several sources. For other and longer sequences:
//
//	go test -exec "$PWD/test/netns.sh" ./test/model -rapid.seed=0 -rapid.checks=50
//	go test ./gateway/internal/users -run AgreesWithTheModel -rapid.seed=0 -rapid.checks=500
//
// A seed of 0 draws one. A failure prints its seed and its steps.
package model
