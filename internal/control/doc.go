// Package control coordinates processes through one small table in the database.
//
// A writer that cannot reach a reader's store can still reach the database. So a
// reader claims a table, naming its store and indexes, before it caches the
// table. A writer that cannot invalidate all that is claimed revokes the claim.
// Two times make that safe without a heartbeat, a wall clock or a session:
//
//   - A reader trusts what it last saw of the table for [ViewTTL]. So a writer
//     that has revoked waits that long before it commits.
//   - A writer trusts what it last saw for [SettleTime]. So a new claim is not
//     used until that long after it was made.
//
// A process that knows itself to be alone skips both waits.
// docs/control-table.md has a state diagram and a worked case.
package control

import "time"

const (
	// ViewTTL is how long readers act on a view.
	ViewTTL = time.Second
	// SettleTime is how long a claim waits until every writer has seen it.
	SettleTime = 10 * time.Second

	// Each process shortens what it trusts, in case its clock is slow.
	readerTrust = ViewTTL * 95 / 100
	writerTrust = SettleTime * 95 / 100

	// drainTime is well past the moment when the last reader has left a closed row.
	drainTime = 2 * ViewTTL
)
