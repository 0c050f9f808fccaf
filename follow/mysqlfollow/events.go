package mysqlfollow

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/kasket-go/kasket/follow"
)

// maxPrepared bounds the XA transactions that are remembered. The commit of any other expires every table.
const maxPrepared = 1000

// reader turns the events of the binlog into changes.
type reader struct {
	sink    follow.Sink
	db      *sql.DB
	schemas *schemas
	// layouts holds those that have been read since the last DDL.
	layouts map[follow.Table]*layout
	// current is the transaction that is being read, and prepared holds the XA transactions that have yet to commit.
	current  *transaction
	prepared map[string]*transaction
}

// transaction is what one transaction has touched.
type transaction struct {
	tables       map[follow.Table]bool
	hasStatement bool
}

func newTransaction() *transaction { return &transaction{tables: map[follow.Table]bool{}} }

func newReader(sink follow.Sink, db *sql.DB, s *schemas) *reader {
	return &reader{
		sink: sink, db: db, schemas: s, layouts: map[follow.Table]*layout{},
		current: newTransaction(), prepared: map[string]*transaction{},
	}
}

var errIncident = errors.New("the server says that its binlog lacks some changes")

func (r *reader) read(ctx context.Context, event *replication.BinlogEvent) error {
	switch e := event.Event.(type) {
	case *replication.GTIDEvent, *replication.GtidTaggedLogEvent, *replication.MariadbGTIDEvent:
		r.current = newTransaction()
	case *replication.RowsEvent:
		return r.readRows(ctx, e)
	case *replication.QueryEvent:
		r.readStatement(string(e.Schema), string(e.Query))
	case *replication.ExecuteLoadQueryEvent:
		r.current.hasStatement = true
		r.sink.Anything() // LOAD DATA, logged without rows
	case *replication.TransactionPayloadEvent:
		for _, compressed := range e.Events {
			if err := r.read(ctx, compressed); err != nil {
				return err
			}
		}
	}
	if event.Header.EventType == replication.INCIDENT_EVENT {
		return errIncident
	}
	return nil
}

func (r *reader) readRows(ctx context.Context, e *replication.RowsEvent) (err error) {
	table := follow.Table{Schema: string(e.Table.Schema), Name: string(e.Table.Table)}
	if !r.schemas.isWatched(table.Schema) {
		return nil
	}
	r.current.tables[table] = true
	l := r.layouts[table]
	if l == nil {
		if l, err = readLayout(ctx, r.db, table); err != nil {
			return err
		}
		r.layouts[table] = l
	}
	// The layout may be from after DDL that is still to come in the binlog. That DDL will expire the table.
	if len(e.Rows) == 0 || len(l.columns) != int(e.ColumnCount) {
		r.sink.Table(table, 0)
		return nil
	}
	for row := range l.rowsOf(e) {
		row.Table = table
		r.sink.Row(row)
	}
	return nil
}

var (
	// The server writes these itself, so their spelling is fixed.
	transactionControl = regexp.MustCompile(`^(BEGIN$|COMMIT$|ROLLBACK$|SAVEPOINT |ROLLBACK TO )`)
	xaControl          = regexp.MustCompile(`^XA (\w+) (\S+)`)
)

func (r *reader) readStatement(schema, text string) {
	if transactionControl.MatchString(text) {
		return
	}
	if xa := xaControl.FindStringSubmatch(text); xa != nil {
		r.readXA(xa[1], strings.Clone(xa[2]))
		return
	}
	if !r.schemas.isWatched(schema) && !r.schemas.areMentioned(text) {
		return
	}
	// It may be DDL.
	clear(r.layouts)
	r.current.hasStatement = true
	r.sink.Statement(schema, text)
}

// readXA expires a transaction's tables again at its commit. Its rows were logged when it was prepared.
func (r *reader) readXA(verb, id string) {
	switch verb {
	case "END":
		if len(r.prepared) == maxPrepared {
			clear(r.prepared)
		}
		r.prepared[id] = r.current
	case "COMMIT":
		r.commit(r.prepared[id])
		delete(r.prepared, id)
	case "ROLLBACK":
		delete(r.prepared, id)
	}
}

// commit takes nil for a transaction that was prepared before the stream began.
func (r *reader) commit(t *transaction) {
	if t == nil || t.hasStatement {
		r.sink.Anything()
		return
	}
	for table := range t.tables {
		r.sink.Table(table, 0)
	}
}
