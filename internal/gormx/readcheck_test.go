package gormx

import (
	"database/sql/driver"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/rowset"
)

func TestTheLinkedGORMPassesEveryReadCheck(t *testing.T) {
	db, _ := open(t)
	require.Empty(t, CheckReads(db, rowset.NewPlayer()).Warnings())
	require.Len(t, Shortcuts{}.Warnings(), 4)
}

func TestAClauseWithAnotherFieldIsNoticed(t *testing.T) {
	require.False(t, hasFields(map[reflect.Type]string{reflect.TypeFor[clause.Limit](): "Limit"}))
}

func TestAPanicFailsOnlyItsOwnReadCheck(t *testing.T) {
	db, _ := open(t)
	db.ClauseBuilders["LIMIT"] = func(clause.Clause, clause.Builder) { panic("oops") }
	require.Equal(t, Shortcuts{Scan: true, RowChain: true, Options: true}, CheckReads(db, rowset.NewPlayer()))
}

func TestAnUnrecognisedLoggerOfScanIsNoticed(t *testing.T) {
	db, _ := open(t)
	known := scanLogger
	defer func() { scanLogger = known }()
	scanLogger = nil
	require.False(t, CheckReads(db, rowset.NewPlayer()).RowChain)
}

func TestWithoutShortcutsGORMScansAndTheRowChainStreams(t *testing.T) {
	db, _ := open(t)
	d := NewDeliverer(Shortcuts{}, rowset.NewPlayer())
	layout := rowset.NewLayout([]string{"id", "name"})
	result, err := rowset.Encode(sampleValues(layout.Columns, []driver.Value{int64(1), "a"}), layout.Columns)
	require.NoError(t, err)
	require.NoError(t, db.Callback().Query().Replace("gorm:query", func(db *gorm.DB) {
		require.Nil(t, d.scannerFor(db, &result, &layout))
		require.True(t, d.Deliver(db, Delivery{}, &result, &layout))
	}))
	var rows []sampleRow
	require.EqualValues(t, 1, db.Find(&rows).RowsAffected)
	require.Equal(t, []sampleRow{{ID: 1, Name: "a"}}, rows)
	require.True(t, d.DeliveryOf(db, true).Streaming)
}
