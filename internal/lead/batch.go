package lead

import (
	"slices"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/sqltext"
)

const (
	// maxUnconfirmed is how many rows of a table may wait for a beat, to expire once more.
	maxUnconfirmed = 20 * change.MaxRows
	maxStatements  = 100
)

// batch is changes that expire together. Beyond its limits it forgets
// details, so the further expiring falls behind, the less it has to do.
type batch struct {
	// maxRows is how many rows of one table are kept.
	maxRows    int
	tables     map[follow.Table]*changedTable
	statements []statement
	anything   bool
	// xids lists the transactions that must be visible first.
	xids         []uint32
	endsWithBeat bool
}

// changedTable is what a batch knows of one table.
type changedTable struct {
	// rows is in the order of their commits, and all have the same columns. It is nil if any row may have changed.
	rows []follow.Row
	ops  sqltext.Ops
	// changed lists the columns that updates have changed, unless changedAny is set.
	changed    []string
	changedAny bool
}

// statement is SQL that was logged in place of its rows.
type statement struct {
	schema string
	parsed *sqltext.Statement
}

func newBatch(maxRows int) *batch {
	return &batch{maxRows: maxRows, tables: map[follow.Table]*changedTable{}}
}

func (b *batch) isEmpty() bool { return len(b.tables)+len(b.statements) == 0 && !b.anything }

func (b *batch) addRow(row follow.Row) {
	op := sqltext.Update
	if row.Old == nil {
		op = sqltext.Insert
	} else if row.New == nil {
		op = sqltext.Delete
	}
	b.add(row.Table, changedTable{rows: []follow.Row{row}, ops: op, changed: row.Changed})
	b.addXID(row.XID)
}

func (b *batch) addXID(xid uint32) {
	if last := len(b.xids) - 1; xid != 0 && (last < 0 || b.xids[last] != xid) {
		b.xids = append(b.xids, xid)
	}
}

func (b *batch) addTable(table follow.Table) {
	b.add(table, changedTable{ops: sqltext.AnyOp, changedAny: true})
}

func (b *batch) add(table follow.Table, more changedTable) {
	t := b.tables[table]
	switch {
	case t == nil:
		t = &changedTable{rows: slices.Clone(more.rows)}
		b.tables[table] = t
	case t.rows == nil || more.rows == nil || len(t.rows)+len(more.rows) > b.maxRows:
		t.rows = nil
	case !slices.Equal(t.rows[0].Columns, more.rows[0].Columns):
		t.rows = nil
	default:
		t.rows = append(t.rows, more.rows...)
	}
	t.ops |= more.ops
	t.changedAny = t.changedAny || more.changedAny
	for _, column := range more.changed {
		if !slices.Contains(t.changed, column) {
			t.changed = append(t.changed, column)
		}
	}
}

func (b *batch) addStatement(s statement) {
	if len(b.statements) < maxStatements {
		b.statements = append(b.statements, s)
	} else {
		b.anything = true
	}
}

// merge includes a batch whose transactions are visible.
func (b *batch) merge(other *batch) {
	for table, t := range other.tables {
		b.add(table, *t)
	}
	for _, s := range other.statements {
		b.addStatement(s)
	}
	b.anything = b.anything || other.anything
}
