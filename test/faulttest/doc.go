// Package faulttest tests, through the public API, that no read is stale
// whatever races, crashes and outages there are. It has two kinds of test.
//
// A scene forces one interleaving. Its processes are handles in the test's own
// process, on a real database and under a fake clock, so leases and fences pass
// in no time.
//
// A fleet is real processes that read and write hot rows on real servers while
// the test breaks something. Each read is checked against the writes that had
// returned before it began.
package faulttest
