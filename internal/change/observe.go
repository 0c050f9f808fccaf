package change

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"regexp"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Observer runs one simple write inside a transaction, and learns which rows it changed.
type Observer struct {
	Call    *Call
	Session *catalog.Session
	Table   *catalog.Table
	// Indexes lists those to follow, and Declared the names of those that this build declares.
	Indexes  []Index
	Declared []string
	// Retouched lists the columns that triggers set after the statement.
	Retouched []string
	// Pool runs the write itself, perhaps prepared; Tx runs the reads around it.
	Pool, Tx gorm.ConnPool
	// Isolation is the level that the transaction was begun with, which may be the default.
	Isolation sql.IsolationLevel
	// OwnsTransaction is set if the write is alone in a transaction that kasket began for it.
	OwnsTransaction bool
	// OwnSettings is set once a statement in the transaction has changed its session, as SET LOCAL ROLE does.
	OwnSettings bool
	// CanReturn is set if the dialector allows RETURNING.
	CanReturn bool

	// columns is what is read of each row: the primary key, then the other indexed columns.
	columns []*catalog.Column
}

type row = []driver.Value

// sighting is the rows that a write changed.
type sighting struct {
	before, after []row
	// moves is set if before may lack the old values of assigned columns.
	moves bool
}

// Run runs the write. The change is nil if no row changed.
func (o *Observer) Run(ctx context.Context) (Reply, *Table, error) {
	w, whole := o.Call.Statement.Write, &Table{Table: o.Table, Model: o.Call.Model}
	o.Indexes = slices.DeleteFunc(o.Indexes, func(index Index) bool {
		return len(o.Retouched) > 0 && slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool { return c.Derived || o.Table.Includes(o.Retouched, c) })
	})
	o.columns = slices.Clone(o.Table.PrimaryKey)
	for _, index := range o.Indexes {
		for _, c := range index.Columns {
			if !slices.Contains(o.columns, c) {
				o.columns = append(o.columns, c)
			}
		}
	}
	understood := len(o.Indexes) > 0 && !o.Table.Coarse && o.Call.Statement.Params == len(o.Call.Args) && (w.Op == sqltext.Insert || w.Where != nil)
	if pinned := o.pinned(ctx, understood); pinned != nil {
		return o.runBlind(ctx, pinned)
	}
	var observe func(context.Context) (Reply, *sighting, error)
	switch mysql := o.Session.Server == sqltext.MySQL; {
	case !understood || len(o.columns) == 0, mysql && w.Returning && !o.Call.Query:
	case mysql && w.Returning && w.Op != sqltext.Update, !mysql && o.CanReturn && !w.Limited:
		observe = o.returning
	case mysql && w.Op == sqltext.Insert:
		observe = o.insertThenRead
	case mysql:
		observe = o.readAround
	}
	if observe == nil {
		return o.runBlind(ctx, whole)
	}
	reply, seen, err := observe(ctx)
	switch {
	case err == nil && o.changedNothing(reply):
		return reply, nil, nil
	case err != nil || seen == nil || max(len(seen.before), len(seen.after)) > MaxRows:
		return reply, whole, err
	case len(seen.before)+len(seen.after) == 0:
		return reply, nil, nil
	}
	return reply, o.touched(ctx, seen), nil
}

// runBlind runs the write as it is, given what it can change at most.
func (o *Observer) runBlind(ctx context.Context, most *Table) (Reply, *Table, error) {
	reply, err := o.Call.On(ctx, o.Pool)
	if o.changedNothing(reply) && !o.Table.Coarse {
		most = nil
	}
	return reply, most, err
}

// changedNothing reports whether the reply shows that. MariaDB counts no rows of a write that returns them.
func (o *Observer) changedNothing(reply Reply) bool {
	return reply.affected() == 0 && (!o.Call.Statement.Write.Returning || o.Session.Server != sqltext.MySQL)
}

// pinned returns the change if the WHERE clause alone tells it, as in an update by key of a table with no other index.
func (o *Observer) pinned(ctx context.Context, understood bool) *Table {
	if !understood || o.Call.Statement.Write.Op == sqltext.Insert || slices.ContainsFunc(o.Indexes, o.mayMove) {
		return nil
	}
	t := &Table{Table: o.Table, Model: o.Call.Model, Indexes: map[string]*Values{}}
	for _, index := range slices.Backward(o.Indexes) { // the primary key is the likeliest to be pinned
		values, ok := index.pinned(ctx, o.Tx, o.Table, o.Call)
		if !ok {
			return nil
		}
		values.Saved = o.saved(values.Saved)
		t.Indexes[index.Name], t.rows = values, max(t.rows, len(values.Guards))
	}
	return t
}

// saved returns the values that the write leaves in the table, given those of its rows.
func (o *Observer) saved(tuples []driver.Value) []driver.Value {
	if o.Call.Statement.Write.Op == sqltext.Delete {
		return nil
	}
	return tuples
}

// mayMove reports whether the write can change an existing row's value of the index.
func (o *Observer) mayMove(index Index) bool {
	return len(o.Call.Statement.Write.Assigned) > 0 && slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool {
		// An upsert's rows are told apart by primary key, which triggers leave alone.
		if o.Call.Statement.Write.Op == sqltext.Insert && slices.Contains(o.Table.PrimaryKey, c) {
			return o.Table.Includes(o.Call.Statement.Write.Assigned, c)
		}
		return o.Table.MayChange(c, o.Call.Statement.Write.Assigned)
	})
}

func (o *Observer) touched(ctx context.Context, seen *sighting) *Table {
	t := &Table{Table: o.Table, Model: o.Call.Model, Indexes: map[string]*Values{}, rows: max(len(seen.before), len(seen.after))}
	t.OnlyNew = !o.Call.Statement.Write.OnConflict && o.generatesKey()
	rows := slices.Concat(seen.before, seen.after)
	for _, index := range o.Indexes {
		if seen.moves && o.mayMove(index) {
			continue
		}
		tuples := make([]driver.Value, 0, len(rows)*len(index.Columns))
		for _, r := range rows {
			for _, c := range index.Columns {
				tuples = append(tuples, r[slices.Index(o.columns, c)])
			}
		}
		if guards, ok := index.guards(ctx, o.Tx, tuples); ok {
			t.Indexes[index.Name] = &Values{guards, o.saved(tuples[len(seen.before)*len(index.Columns):])}
		}
	}
	return t
}

// selectors appends what is read of a row called alias.
func (o *Observer) selectors(b *sqltext.Builder, alias string) *sqltext.Builder {
	for i, c := range o.columns {
		b.Comma(i).Text(c.Selector(alias, o.mayBeGone(c)))
	}
	return b
}

// mayBeGone reports whether only other builds index the column. They may have
// left, and a migration may have dropped it a moment ago.
func (o *Observer) mayBeGone(c *catalog.Column) bool {
	if slices.Contains(o.Table.PrimaryKey, c) || o.Call.Model != nil && o.Call.Model.FieldsByDBName[c.Name] != nil {
		return false
	}
	return !slices.ContainsFunc(o.Indexes, func(index Index) bool {
		return slices.Contains(index.Columns, c) && slices.Contains(o.Declared, index.Name)
	})
}

var limit = " LIMIT " + strconv.Itoa(MaxRows+1)

// read selects rows of the table, up to one more than is followed. If the query
// is refused and the transaction can go on, it returns no error, and ok is false.
func (o *Observer) read(ctx context.Context, hint string, where func(*sqltext.Builder), lock string) (rows []row, ok bool, err error) {
	b := &sqltext.Builder{Dialect: o.Session.Dialect, InlineNumbers: o.Session.Server == sqltext.MySQL}
	where(o.selectFrom(b).Text(hint, " WHERE "))
	return o.rowsOf(ctx, b.Text(limit, lock))
}

func (o *Observer) selectFrom(b *sqltext.Builder) *sqltext.Builder {
	return o.selectors(b.Text("SELECT "), o.Call.Statement.Write.Alias).Text(" FROM ").Fragment(o.Call.Statement.Write.From, o.Call.Args)
}

// unsent matches the refusal of an argument by the driver. The write will report it, under its own position.
var unsent = regexp.MustCompile(`^(sql: converting argument|failed to encode args)`)

func (o *Observer) rowsOf(ctx context.Context, b *sqltext.Builder) (rows []row, ok bool, err error) {
	values, err := skim(ctx, o.Tx, b.SQL(), b.Args)
	switch {
	case err == nil:
		return values.Rows, values.Count <= MaxRows, nil
	case o.Session.Survives(err), unsent.MatchString(err.Error()):
		return nil, false, nil
	}
	return nil, false, err
}

// where returns a function that appends conditions of the write.
func (o *Observer) where(conditions []sqltext.Condition) func(*sqltext.Builder) {
	return func(b *sqltext.Builder) { b.All(conditions, o.Call.Args) }
}

// supplied returns an INSERT's values for the columns, tuple after tuple, if it gives them all.
func (o *Observer) supplied(columns []*catalog.Column) ([]any, bool) {
	w := o.Call.Statement.Write
	if slices.ContainsFunc(columns, o.Table.Stamps) {
		return nil, false
	}
	var values []any
	for tuple := range slices.Chunk(w.Values, max(len(w.Columns), 1)) {
		for _, c := range columns {
			at := slices.IndexFunc(w.Columns, func(name string) bool { return c != nil && o.Table.Column(name) == c })
			if at < 0 || tuple[at].Kind != sqltext.Argument && tuple[at].Kind != sqltext.Literal || o.generates(c, tuple[at]) {
				return nil, false
			}
			values = append(values, tuple[at].Value(o.Call.Args))
		}
	}
	return values, len(values) > 0 && len(values) <= MaxRows*len(columns)
}

// generates reports whether inserting the operand makes the database pick the column's value.
func (o *Observer) generates(c *catalog.Column, operand sqltext.Operand) bool {
	if !c.AutoIncrement || operand.Kind == sqltext.Expression {
		return false
	}
	value, ok := catalog.DriverValue(operand.Value(o.Call.Args))
	return ok && (value == nil || o.Session.Server == sqltext.MySQL && c.Canonical(value) == driver.Value(int64(0)))
}

// generatesKey reports whether the database picks the primary key of every inserted row.
func (o *Observer) generatesKey() bool {
	w, key := o.Call.Statement.Write, o.Table.PrimaryKey
	if len(key) != 1 || !key[0].AutoIncrement || o.Table.Stamps(key[0]) || len(w.Values) == 0 {
		return false
	}
	for at, name := range w.Columns {
		if o.Table.Column(name) != key[0] {
			continue
		}
		for tuple := range slices.Chunk(w.Values, len(w.Columns)) {
			if !o.generates(key[0], tuple[at]) {
				return false
			}
		}
	}
	return true
}
