// Package txn watches every statement that passes a pool, a connection or a
// transaction. It gathers what each transaction changes, and hands that to
// package invalidate around the real commit.
//
// There are three ways into a transaction, and one type for its state:
//
//   - own.go: kasket has begun it, for GORM or around a single write;
//   - external.go: the application has, through database/sql;
//   - raw.go: a statement such as BEGIN has.
package txn

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Host is what all pools and transactions of one cache share.
type Host struct {
	Databases *database.Registry
	Player    *rowset.Player
	// Parse returns the verdict on a text.
	Parse func(text string) *sqltext.Statement
	// IsDeclared reports whether this build caches a table of this name.
	IsDeclared func(name sqltext.Name, model *schema.Schema) bool
	// Committed, if set, is called when a transaction is over and has given its connection back.
	Committed func(context.Context, *database.Database, change.Set)
	// Warn logs a message, once for each key.
	Warn func(key, message string)
	// CanReturn is set if the dialector allows RETURNING.
	CanReturn bool
	// CanHook is set if the end of the application's own *sql.Tx can be seen.
	CanHook bool

	raws rawTransactions
}

// Wrap returns what stands in for a pool, a connection or a transaction that has no gate yet.
func (h *Host) Wrap(base gorm.ConnPool) gorm.ConnPool {
	if _, isTx := base.(gorm.TxCommitter); isTx {
		return gormx.NewTx(base, &external{host: h, tx: base}, h.Player)
	}
	return gormx.NewPool(base, &pool{host: h, base: base}, h.Player)
}

// Ignores implements [gormx.Watcher] for every watcher.
func (h *Host) Ignores(text string) bool {
	s := h.Parse(text)
	return s.IsInert() && len(s.Calls) == 0 && !s.Sets && !s.Primes && !s.Diagnoses && !isLocking(s) &&
		!h.Databases.Main().Catalogs.Latest().SetsOffWrites(s)
}

// setsOffWrites reports whether a query may write through a function, as far as is known without I/O.
func (h *Host) setsOffWrites(base gorm.ConnPool, verdict *sqltext.Statement) bool {
	return cmp.Or(h.Databases.Known(base), h.Databases.Main()).Catalogs.Latest().SetsOffWrites(verdict)
}

func isLocking(s *sqltext.Statement) bool {
	return s.Select != nil && s.Select.Decline == sqltext.Locking
}

// statement is a call with its verdict.
type statement struct {
	call  change.Call
	route gormx.Call
}

func (h *Host) statement(call gormx.Call, verdict *sqltext.Statement) *statement {
	s := &statement{route: call}
	s.call = change.Call{Statement: verdict, SQL: call.SQL, Args: call.Args, Query: call.Form != gormx.Count}
	// A hook may send any SQL through the pool of its statement.
	write := verdict.Write
	if write == nil || strings.HasSuffix(strings.ToLower(call.Table), strings.ToLower(write.Table.Table)) {
		s.call.Model = call.Model
	}
	return s
}

// runOn runs the statement as it is.
func (s *statement) runOn(ctx context.Context, base gorm.ConnPool) (change.Reply, error) {
	return s.call.On(ctx, s.route.Via(base))
}

func ran(reply change.Reply, err error) (gormx.Reply, bool, error) {
	return gormx.Reply{Result: reply.Result, Rows: reply.Rows}, true, err
}

func refused(err error) (gormx.Reply, bool, error) { return gormx.Reply{}, true, err }

func notRun() (gormx.Reply, bool, error) { return gormx.Reply{}, false, nil }

// withoutDatabase decides on a statement for a database that kasket cannot use. Under
// dbresolver the application may have some that are none of its business.
func (h *Host) withoutDatabase(s *statement, cause error) (gormx.Reply, bool, error) {
	verdict := s.call.Statement
	declared := func(target sqltext.Target) bool { return h.IsDeclared(target.Name, s.call.Model) }
	switch {
	case !verdict.ChangesRows():
		return notRun()
	case !database.IsLasting(cause) || slices.ContainsFunc(verdict.Targets, declared):
		return refused(fmt.Errorf("kasket: %w", cause))
	}
	h.Warn("detached",
		fmt.Sprintf("one of the databases is not cached, and refuses writes to declared tables: %v", cause))
	return notRun()
}
