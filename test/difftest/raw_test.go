package difftest_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Raw SQL is a small share of the random work, too small to meet every way to
// decorate it. Here it is all of the work, on the table with the plainest columns.
func TestRandomWorkInRawSQLMatchesPlainGORM(t *testing.T) {
	eachSeed(t, func(tr *trial) {
		tr.compare(logins)
		for step := range 2 * *steps {
			if step%10 == 0 {
				tr.write(logins, create)
			}
			reads := make([]operation, 3)
			for i := range reads {
				reads[i] = tr.newRead(logins, rawRead)
				tr.read(reads[i])
			}
			tr.write(logins, raw)
			for _, o := range reads {
				tr.read(o)
			}
		}
	}, func(t *testing.T, total counts) {
		require.GreaterOrEqual(t, total.hits, total.reads/8, "too few reads hit") // stray semicolons bypass
		require.LessOrEqual(t, total.failedWrites, total.writes*4/5, "too few writes work")
	})
}
