// Package faulttest tests, through the public API, that no read is stale
// whatever races, crashes and outages there are. It has two kinds of test:
// scenes and fleets.
//
// # The data
//
// Both use one table of 16 items, each with an id, a version and a shelf. To
// bump an item is to raise its version, so a stale read shows a version that is
// too low. Items are cached by id and by shelf: item(1) is the read of one
// item, and shelf(0) the read of all the items on a shelf.
//
// # Scenes
//
// A scene forces one interleaving. It has a real database, one store, and a fake
// clock that jumps ahead whenever every goroutine is waiting, so ten minutes
// pass in no time and a wait can be measured exactly. play runs a scene on
// PostgreSQL, playOn on another kind of server, and playAt on a given database.
//
//	play(t, func(s *scene) {
//		reader, writer := s.pair(item(1)) // two processes; the reader has item 1 cached
//		writer.cutOff()                   // the writer can no longer reach the store
//		writer.bump(1)
//		reader.Same(item(1))              // the answer is that of plain GORM
//		s.settle(item(1), reader)         // and in time it is a hit again
//	})
//
// A process is a GORM handle with its own pool and plugin. join starts one on
// the scene's store, joinPrivately one with a store of its own, and pair a
// reader and a writer. Same, Hit, Miss and Warm come from package apptest, and
// compare each answer with plain GORM's.
//
// Time passes in four ways. rest sends no request. elapse reads once a second,
// and keepBusy ten times. settle reads until every process has a hit. All check
// each answer. timed says how long a call took on the fake clock.
//
// Faults are put between a process and its store (cutOff, switchTo, stopBefore)
// or its database (delay, loseDatabase, Wire.Before). start and startBump run a
// write up to its COMMIT; commitAndHang lets it commit and no more, as if the
// process had died, and finish lets it return. migrate runs SQL as another tool
// would, unseen by the plugin.
//
// The clock stands still while a query runs. So a scene hangs if one goroutine
// sleeps with a lock in the database for which another is waiting. A scene must
// also end every goroutine, which rules out PrepareStmt and dbresolver.
//
// # Fleets
//
// A fleet is real processes, called workers, that read and write the items on
// real servers and in real time. A worker is this test binary, or that of an
// earlier release, started with a spec and controlled by RPC. A member is the
// test's end of one, and a build is what it declares.
//
// Workers share a ledger, a file in memory with the versions that have been
// tried and those whose writes have returned. Each read is checked against it.
// launch starts workers, suffer takes them through a fault and its repair until
// all have hits again, and finish checks that the database lost no write. A trap
// is a write in which a worker kills or stops itself. The soak is fleets at full
// speed, through every fault in turn; `make soak` runs it.
package faulttest
