// Package follow holds the tests of Config.Follow. It has no code of its own.
//
// The soak runs for about a minute, or with KASKET_SOAK=1 for ten.
package follow
