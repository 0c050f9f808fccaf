package lead

import (
	"database/sql/driver"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/sqltext"
)

var (
	controlTable = follow.Table{Name: "kasket_control"}
	posts        = follow.Table{Name: "posts"}
)

func inserted(table follow.Table, value driver.Value, xid uint32) follow.Row {
	return follow.Row{Table: table, Columns: []string{"id"}, New: []driver.Value{value}, XID: xid}
}

func TestOnlyTheExpectedBeatClosesABatch(t *testing.T) {
	in := newInbox(controlTable, sqltext.Dialect{})
	in.expect("beat 2")
	in.Row(inserted(posts, 1, 10))
	in.Row(inserted(controlTable, "beat 1", 11))
	in.Row(inserted(posts, "beat 2", 12))
	in.Row(inserted(controlTable, "beat 2", 13))
	in.Row(inserted(posts, 3, 14))
	in.Row(inserted(controlTable, "beat 2", 15)) // as a swap of the row repeats it

	first, second := in.next(), in.next()
	require.True(t, first.endsWithBeat)
	require.Equal(t, []uint32{10, 12}, first.xids)
	require.False(t, second.endsWithBeat)
	require.Equal(t, []uint32{14}, second.xids)
	require.Nil(t, in.next())
}

func TestABatchForgetsRowsBeyondItsLimit(t *testing.T) {
	b := newBatch(change.MaxRows)
	for id := range change.MaxRows {
		b.addRow(inserted(posts, id, 7))
	}
	require.Len(t, b.tables[posts].rows, change.MaxRows)
	for id := range 2 {
		b.addRow(inserted(posts, id, 7))
		require.Nil(t, b.tables[posts].rows)
	}
	require.Equal(t, []uint32{7}, b.xids)

	later := newBatch(maxUnconfirmed)
	later.addRow(inserted(posts, 1, 0))
	later.merge(b)
	require.Nil(t, later.tables[posts].rows, "any row may still have changed")
}
