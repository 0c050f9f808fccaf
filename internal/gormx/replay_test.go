package gormx

import (
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/rowset"
)

func TestValuesSurviveAnEntry(t *testing.T) {
	_, model := open(t)
	random := rand.New(rand.NewPCG(3, 4))
	for n := range 2000 {
		v, tableColumns := randomValues(random, model), []string(nil)
		if n%2 == 0 {
			tableColumns = v.Columns
		}
		encoded, err := rowset.Encode(v, tableColumns)
		require.NoError(t, err)
		var merged rowset.Result
		require.True(t, merged.Merge(string(encoded.Append(nil))))
		decoded, err := merged.Decode(tableColumns)
		require.NoError(t, err)
		require.Equal(t, v.Columns, decoded.Columns)
		require.Equal(t, v.Types, decoded.Types)
		require.Len(t, decoded.Rows, v.Count)
		for i, row := range v.Rows {
			// Unlike require.Equal on bytes alone, this tells nil from empty.
			require.True(t, reflect.DeepEqual(row, decoded.Rows[i]), "%#v became %#v", row, decoded.Rows[i])
		}
	}
}

func TestRowsBeforeAnErrorArePlayed(t *testing.T) {
	player, failure := rowset.NewPlayer(), errors.New("duplicate key")
	sent := &rowset.Values{
		Columns: []string{"id"}, Types: []reflect.Type{reflect.TypeFor[int64]()}, Rows: [][]driver.Value{{int64(1)}},
		Count: 1, Err: failure,
	}
	rows, err := player.Rows(sent, failure)
	require.NoError(t, err)
	got, err := rowset.Capture(rows)
	require.ErrorIs(t, err, failure)
	require.Equal(t, sent.Rows, got.Rows)
}

// FuzzEntry feeds the decoders what a damaged store might hold.
func FuzzEntry(f *testing.F) {
	_, model := open(f)
	random := rand.New(rand.NewPCG(5, 6))
	for range 60 {
		result, err := rowset.Encode(randomValues(random, model), nil)
		require.NoError(f, err)
		f.Add(string(result.Append(nil)))
	}
	// Each claims a string, bytes or an array of 4 GB.
	for _, code := range []string{"\xdb", "\xc6", "\xdd"} {
		header := rowset.Header{Names: "nickname\x00s_blob\x00", Types: "\x01\x01"}
		f.Add(string(rowset.Result{Header: header, Rows: []rowset.Row{{Data: code + "\xff\xff\xff\xff"}}}.Append(nil)))
	}
	f.Fuzz(func(t *testing.T, entry string) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if result := new(rowset.Result); result.Merge(entry) {
			if v, err := result.Decode(model.DBNames); err == nil {
				require.Len(t, v.Rows, len(result.Rows))
			}
			scanner := newScanner(model, result.Columns(model.DBNames))
			for _, destination := range destinations {
				scanner.scan(t.Context(), result.Rows, reflect.ValueOf(destination()).Elem())
			}
		}
		runtime.ReadMemStats(&after)
		// A row may be two bytes, and fill a whole struct.
		require.Less(t, int(after.TotalAlloc-before.TotalAlloc), 1<<20+2000*len(entry))
	})
}
