package mysqlfollow

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"iter"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/kasket-go/kasket/follow"
)

// layout is a table's columns by position. By default the binlog has neither their names nor their exact types.
type layout struct {
	names   []string
	columns []column
}

type column struct {
	dataType, charset string
	unsigned          bool
	// size is the most bytes of a string.
	size int
}

// readLayout finds no columns in a table that is gone, or that the user may not see.
func readLayout(ctx context.Context, db *sql.DB, table follow.Table) (*layout, error) {
	rows, err := db.QueryContext(ctx, `
		SELECT column_name, data_type, COALESCE(character_set_name, ''), column_type LIKE '%unsigned%',
			COALESCE(character_octet_length, 0)
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`,
		table.Schema, table.Name)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	l := new(layout)
	for rows.Next() {
		var name string
		var c column
		if err := rows.Scan(&name, &c.dataType, &c.charset, &c.unsigned, &c.size); err != nil {
			return nil, err
		}
		l.names = append(l.names, name)
		l.columns = append(l.columns, c)
	}
	return l, rows.Err()
}

// rowsOf yields the changed rows of an event, which has as many columns as the layout.
func (l *layout) rowsOf(e *replication.RowsEvent) iter.Seq[follow.Row] {
	return func(yield func(follow.Row) bool) {
		for i := 0; i < len(e.Rows); i++ {
			row := follow.Row{Columns: l.names}
			switch e.Type() {
			case replication.EnumRowsEventTypeInsert:
				row.New = l.valuesOf(e, i)
			case replication.EnumRowsEventTypeDelete:
				row.Old = l.valuesOf(e, i)
			default:
				row = l.updateOf(e, i)
				i++ // an update has two images
			}
			if !yield(row) {
				return
			}
		}
	}
}

// updateOf reads the image before an update, and the next one. What that skips has not changed.
func (l *layout) updateOf(e *replication.RowsEvent, before int) follow.Row {
	after := before + 1
	row := follow.Row{Columns: l.names, Old: l.valuesOf(e, before), New: l.valuesOf(e, after)}
	for i, name := range l.names {
		switch {
		case slices.Contains(e.SkippedColumns[after], i):
			row.New[i] = row.Old[i]
		case slices.Contains(e.SkippedColumns[before], i) || !reflect.DeepEqual(e.Rows[before][i], e.Rows[after][i]):
			row.Changed = append(row.Changed, name)
		}
	}
	return row
}

func (l *layout) valuesOf(e *replication.RowsEvent, image int) []driver.Value {
	values := make([]driver.Value, len(l.columns))
	for i, logged := range e.Rows[image] {
		if logged != nil {
			values[i] = l.columns[i].valueOf(logged)
		}
	}
	// A minimal image skips columns, which look like NULL.
	for _, skipped := range e.SkippedColumns[image] {
		values[skipped] = follow.Unknown{}
	}
	return values
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

// valueOf spells integers and strings, which are all that kasket tells apart.
func (c column) valueOf(logged any) driver.Value {
	value := reflect.ValueOf(logged)
	bits, isInteger := integerBits[c.dataType]
	switch {
	case isInteger && value.CanUint():
		return value.Uint()
	case isInteger && value.CanInt() && c.unsigned:
		return uint64(value.Int()) << (64 - bits) >> (64 - bits)
	case isInteger && value.CanInt():
		return value.Int()
	}
	switch text := logged.(type) {
	case string:
		return stringOf(c, text)
	case []byte:
		return stringOf(c, text)
	}
	return follow.Unknown{}
}

func stringOf[T string | []byte](c column, logged T) driver.Value {
	if len(logged) > follow.MaxValueSize {
		return follow.Unknown{}
	}
	text := strings.Clone(string(logged)) // or it would keep the whole event
	isBeyondASCII := func(r rune) bool { return r >= utf8.RuneSelf }
	switch {
	case c.dataType == "binary":
		return []byte(text + strings.Repeat("\x00", max(c.size-len(text), 0))) // the binlog drops the padding
	case c.dataType == "varbinary" || strings.HasSuffix(c.dataType, "blob"):
		return []byte(text)
	case strings.HasPrefix(c.charset, "utf8"):
		return text
	case (c.charset == "latin1" || c.charset == "ascii") && !strings.ContainsFunc(text, isBeyondASCII):
		return text
	}
	return follow.Unknown{}
}
