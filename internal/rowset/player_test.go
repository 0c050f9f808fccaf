package rowset_test

import (
	"database/sql/driver"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/kasket-go/kasket/internal/rowset"
)

// The bubble fails the test if a goroutine is left behind.
func TestAPlayerIsSharedAndLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		player := rowset.NewPlayer()
		var callers sync.WaitGroup
		for caller := range int64(8) {
			callers.Go(func() {
				values := &rowset.Values{Columns: []string{"n"}, Rows: [][]driver.Value{{caller}}}
				open := player.Row(values, nil)
				assert.ErrorIs(t, player.Row(nil, driver.ErrBadConn).Err(), driver.ErrBadConn)
				var first, second int64
				assert.NoError(t, player.Row(values, nil).Scan(&second))
				assert.NoError(t, open.Scan(&first))
				assert.Equal(t, []int64{caller, caller}, []int64{first, second})
			})
		}
		callers.Wait()
	})
}
