package change_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

var (
	id, team, name = &catalog.Column{Name: "id"}, &catalog.Column{Name: "team"}, &catalog.Column{Name: "name"}
	users          = &catalog.Table{Columns: []*catalog.Column{id, team, name}, PrimaryKey: []*catalog.Column{id}}
	indexes        = change.Indexes(users, []string{byID, byTeam})
)

const byID, byTeam = `["id"]`, `["team"]`

// user is a row as the observer reads it.
func user(id, team int64) []driver.Value { return []driver.Value{id, team} }

// step is a statement that a script expects, and its answer.
type step struct {
	pattern  string
	rows     [][]driver.Value
	affected int64
	err      error
}

func finds(pattern string, rows ...[]driver.Value) step { return step{pattern: pattern, rows: rows} }
func affects(pattern string, n int64) step              { return step{pattern: pattern, affected: n} }
func fails(pattern, message string) step                { return step{pattern: pattern, err: errors.New(message)} }

// script stands in for a transaction.
type script struct {
	gorm.ConnPool
	t     *testing.T
	steps []step
}

func (s *script) next(query string) step {
	require.NotEmpty(s.t, s.steps, query)
	next := s.steps[0]
	s.steps = s.steps[1:]
	require.Regexp(s.t, next.pattern, query)
	return next
}

func (s *script) ExecContext(_ context.Context, query string, _ ...any) (sql.Result, error) {
	next := s.next(query)
	if next.err != nil {
		return nil, next.err
	}
	return driver.RowsAffected(next.affected), nil
}

func (s *script) QueryContext(_ context.Context, query string, _ ...any) (*sql.Rows, error) {
	next := s.next(query)
	types := slices.Repeat([]reflect.Type{reflect.TypeFor[int64]()}, 2)
	return rowset.NewPlayer().Rows(&rowset.Values{Columns: []string{"a", "b"}, Types: types, Rows: next.rows}, next.err)
}

// extent tells how many guards a change touches in each index that it knows precisely.
type extent map[string]int

var wholeTable = extent{}

func extentOf(t *change.Table) extent {
	if t == nil {
		return nil
	}
	counts := extent{}
	for index, values := range t.Indexes {
		counts[index] = len(values.Guards)
	}
	return counts
}

type observation struct {
	server      sqltext.Server
	write       string
	ownSettings bool
	steps       []step
	want        extent
	wantErr     string
}

var observations = map[string]observation{
	"an update by key is read once, first": {
		server: sqltext.MySQL, write: "UPDATE users SET name = 'x' WHERE id = 1",
		steps: []step{finds("FOR UPDATE$", user(1, 7)), affects("^UPDATE", 1)},
		want:  extent{byID: 1, byTeam: 1},
	},
	"a row that may move is read again": {
		server: sqltext.MySQL, write: "UPDATE users SET team = 8 WHERE id = 1 AND name > ''",
		steps: []step{finds("FOR UPDATE$", user(1, 7)), affects("^UPDATE", 1), finds("SHARE MODE$", user(1, 8))},
		want:  extent{byID: 2, byTeam: 2},
	},
	"nothing is read after a write that changed nothing": {
		server: sqltext.MySQL, write: "UPDATE users SET team = 7 WHERE id = 1",
		steps: []step{finds("FOR UPDATE$", user(1, 7)), affects("^UPDATE", 0)},
	},
	"a row that arrives after the read shows in the count": {
		server: sqltext.MySQL, write: "DELETE FROM users WHERE id = 1",
		steps: []step{finds("FOR UPDATE$"), affects("^DELETE", 1)},
		want:  wholeTable,
	},
	"a missing key may arrive where gaps are not locked": {
		server: sqltext.MySQL, write: "UPDATE users SET name = 'x' WHERE id IN (1, 2)",
		steps: []step{finds("FOR UPDATE$", user(1, 7)), finds("isolation"), affects("^UPDATE", 1)},
		want:  wholeTable,
	},
	"a refused read leaves the write to go ahead": {
		server: sqltext.MySQL, write: "DELETE FROM users WHERE id = 1",
		steps: []step{fails("FOR UPDATE$", "Error 1142 (42000): SELECT command denied"), affects("^DELETE", 1)},
		want:  wholeTable,
	},
	"no write follows a deadlock": {
		server: sqltext.MySQL, write: "DELETE FROM users WHERE id = 1",
		steps: []step{fails("FOR UPDATE$", "Error 1213 (40001): Deadlock found")},
		want:  wholeTable, wantErr: "Deadlock",
	},
	"a transaction with settings of its own gets no added SQL": {
		server: sqltext.Postgres, write: "INSERT INTO users (id) VALUES (1)", ownSettings: true,
		steps: []step{affects(`\(1\)$`, 1)},
		want:  wholeTable,
	},
	"a count is not trusted after a comment": {
		server: sqltext.SQLite, write: "UPDATE users SET name = 'x'; -- all",
		steps: []step{affects("all$", 0)},
		want:  wholeTable,
	},
	"RETURNING ends the text, and the driver makes the result": {
		server: sqltext.SQLite, write: "DELETE FROM users WHERE id = 1; -- one",
		steps: []step{finds("RETURNING `id`,`team`$", user(1, 7)), affects("^SELECT .*; -- one$", 1)},
		want:  extent{byID: 1, byTeam: 1},
	},
	"old values stay unknown if a read may find other rows": {
		server: sqltext.SQLite, write: "UPDATE users SET team = 8 WHERE random() > 0",
		steps: []step{finds("RETURNING", user(1, 8)), affects("^SELECT", 1)},
		want:  extent{byID: 1},
	},
	"a busy database is waited for once": {
		server: sqltext.SQLite, write: "UPDATE users SET team = 8 WHERE id = 1",
		steps: []step{fails("WHERE 0$", "database is locked")},
		want:  wholeTable, wantErr: "locked",
	},
}

func TestObserver(t *testing.T) {
	for label, c := range observations {
		t.Run(label, func(t *testing.T) {
			dialect := sqltext.Dialect{Server: c.server}
			tx := &script{t: t, steps: c.steps}
			observer := change.Observer{
				Call:    &change.Call{Statement: sqltext.Parse(dialect, c.write), SQL: c.write},
				Session: &catalog.Session{Dialect: dialect},
				Table:   users, Indexes: indexes,
				Pool: tx, Tx: tx, OwnSettings: c.ownSettings, CanReturn: true,
			}
			_, changed, err := observer.Run(t.Context())
			if c.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.wantErr)
			}
			require.Equal(t, c.want, extentOf(changed))
			require.Empty(t, tx.steps)
		})
	}
}

func TestFromRows(t *testing.T) {
	from := func(rows change.Rows) *change.Table { return change.FromRows(t.Context(), nil, users, indexes, rows) }
	both := []*catalog.Column{id, team}

	moved := from(change.Rows{
		Columns: both, Before: [][]driver.Value{user(1, 7)}, After: [][]driver.Value{user(1, 8)},
	})
	require.Equal(t, extent{byID: 2, byTeam: 2}, extentOf(moved))
	require.Equal(t, []driver.Value{int64(8)}, moved.Indexes[byTeam].Saved)

	deleted := from(change.Rows{Columns: both[:1], Before: [][]driver.Value{{int64(1)}}})
	require.Equal(t, extent{byID: 1}, extentOf(deleted))
	require.Empty(t, deleted.Indexes[byID].Saved)

	tooMany := slices.Repeat([][]driver.Value{user(1, 7)}, change.MaxRows+1)
	require.Equal(t, wholeTable, extentOf(from(change.Rows{Columns: both, After: tooMany})))
}
