package near

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestCopiesAreFreshOnEveryKindOfRedis(t *testing.T) {
	single := func(t *testing.T) string { return "redis://" + testenv.StartRedis(t).Addr }
	for _, c := range []struct {
		name, database string
		start          func(*testing.T) string
	}{
		{"single", testenv.Postgres, single},
		{"Sentinel", testenv.SQLite, func(t *testing.T) string { return testenv.StartSentinel(t).URL }},
		{"Cluster", testenv.MySQL, func(t *testing.T) string { return testenv.StartCluster(t).URL }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			database, url := testenv.NewDatabase(t, c.database), c.start(t)
			seed(t, database)
			reader := joinRedis(t, database, url)
			reader.awaitCopies()
			writer := joinRedis(t, database, url)
			for range 10 {
				reader.awaitCopies()
				require.NoError(t, bump(writer.DB))
				reader.same(everyRead...)
			}
			require.Regexp(t, "^near ", reader.owner())
		})
	}
}

func joinRedis(t *testing.T, database testenv.Database, url string) *process {
	s, err := redisstore.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return open(t, database, s, kasket.Config{Local: true, Timeout: 10 * time.Second}, &Item{})
}

// awaitCopies checks every read until it is a near hit, which on a busy machine may take a while.
func (p *process) awaitCopies() {
	deadline := time.Now().Add(time.Minute)
	for i, read := range everyRead {
		for ; !p.isNear(read); time.Sleep(time.Millisecond) {
			require.True(p.T, time.Now().Before(deadline), "read %d is never a near hit", i)
		}
	}
}
