// Package difftest holds the tests that compare the plugin with plain GORM over
// generated work. It has no code of its own.
//
// A seed fixes the operations, and is the name of its subtest. For a long run:
//
//	go test ./test/difftest -run Random -seeds 200 -steps 300
//
// With -tags mattn or -tags glebarez, SQLite is reached through that driver.
package difftest
