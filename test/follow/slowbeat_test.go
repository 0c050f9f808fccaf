package follow_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

func TestASlowBeatKeepsTheLead(t *testing.T) {
	t.Parallel()
	_, d := startServer(t, testenv.MariaDB)
	a := openBlog(t, d).follow()
	a.cache(post(1))
	a.catchUp()
	tx := a.Plain.Begin()
	a.Must(tx.Exec("SELECT rev FROM kasket_control WHERE name = '' FOR UPDATE"))
	time.Sleep(6500 * time.Millisecond) // longer than the server keeps an idle leader's lock
	a.Must(tx.Rollback())
	a.catchUp()
	require.Empty(t, a.Warnings())
}
