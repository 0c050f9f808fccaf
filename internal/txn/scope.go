package txn

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// scope finds the tables that one connection's statements change.
type scope struct {
	database *database.Database
	caller   database.Caller
	// conn is nil for a statement that has not got its connection yet.
	conn    gorm.ConnPool
	version *database.Version
	// catalog is the version's, as this connection sees it.
	catalog *catalog.Catalog
	// ownSession and ownTables are set while those must be read through conn.
	ownSession, ownTables bool
	// hasOwnSettings and isPrivate stay set once they have been.
	hasOwnSettings, isPrivate bool
}

func newScope(ctx context.Context, d *database.Database, conn gorm.ConnPool) scope {
	s := scope{database: d, caller: database.Writer, conn: conn, version: d.Catalogs.Version()}
	if conn != nil {
		s.caller = s.caller.Holding()
	}
	s.catalog = d.For(ctx, s.version.Catalog)
	s.ownSession = d.Sessions.Diverged() || d.PathIsUnknown()
	return s
}

const unknownTables = "kasket could not read the catalog in time"

// affected follows a statement to the tables that it may change.
func (s *scope) affected(ctx context.Context, verdict *sqltext.Statement) catalog.Affected {
	if len(verdict.Targets) == 0 && !s.catalog.SetsOffWrites(verdict) && !s.ownTables {
		return catalog.Affected{Anything: verdict.Anything}
	}
	if s.database.Sessions.HasTrigger.Load() {
		return catalog.Affected{Anything: true, Cause: "a temporary trigger may change any; make it a lasting one"}
	}
	if err := s.readOwn(ctx, verdict); err != nil {
		return catalog.Affected{Anything: true, Cause: unknownTables}
	}
	var through catalog.Querier // nil reads nothing, and leaves that to housekeeping
	for {
		affected, err := s.catalog.AffectedTables(ctx, through, verdict)
		switch {
		case err == nil:
			return affected
		case through != nil:
		case s.mustReadItself():
			through = s.conn
			continue
		case s.loadSchema(ctx, err):
			continue
		}
		return catalog.Affected{Anything: true, Cause: unknownTables}
	}
}

// loadSchema has the schema read that err says is missing, and reports whether that was in time.
func (s *scope) loadSchema(ctx context.Context, err error) bool {
	return s.database.Catalogs.LoadSchema(ctx, s.caller, err) && s.follow(ctx) == nil
}

// mustReadItself reports whether only this connection can read what the catalog lacks.
func (s *scope) mustReadItself() bool {
	return s.conn != nil && (s.isPrivate || !s.database.CanRunBeside())
}

// readOwn reads what the connection's own statements have made of its settings and tables.
func (s *scope) readOwn(ctx context.Context, verdict *sqltext.Statement) error {
	cat, err := s.catalog, error(nil)
	switch {
	case s.ownTables && !verdict.DDL: // a migration need not reload after each step
		cat, _, err = cat.Reload(ctx, s.conn)
		s.isPrivate = true
	case s.ownSession:
		cat, err = cat.On(ctx, s.conn)
		s.hasOwnSettings = true
	}
	if err != nil {
		return err
	}
	s.catalog = cat
	s.ownTables = s.ownTables && verdict.DDL
	// On PostgreSQL a rollback to a savepoint, which is not seen here, undoes SET.
	s.ownSession = s.ownSession && cat.Dialect.Server == sqltext.Postgres
	return nil
}

// follow moves on to the latest catalog. What earlier statements may have missed is still added at the commit.
func (s *scope) follow(ctx context.Context) error {
	s.catalog = s.database.For(ctx, s.database.Catalogs.Latest())
	if !s.hasOwnSettings {
		return nil
	}
	cat, err := s.catalog.On(ctx, s.conn)
	if err == nil {
		s.catalog = cat
	}
	return err
}

// affectedAnew is for a statement whose table is newer than the catalog.
func (s *scope) affectedAnew(ctx context.Context, verdict *sqltext.Statement) catalog.Affected {
	if s.mustReadItself() {
		s.ownTables = true
	} else if !s.database.Catalogs.Check(ctx, s.caller) || s.follow(ctx) != nil {
		return catalog.Affected{Anything: true, Cause: unknownTables}
	}
	return s.affected(ctx, verdict)
}

// lacks reports whether a statement writes to a real table that the catalog does not have.
func (s *scope) lacks(affected *catalog.Affected, verdict *sqltext.Statement) bool {
	isReal := func(name sqltext.Name) bool { return !s.database.Sessions.IsTemporary(name) }
	return !verdict.DDL && slices.ContainsFunc(affected.Missing, isReal)
}

// note records what a statement did to the connection.
func (s *scope) note(verdict *sqltext.Statement, affected *catalog.Affected) {
	s.ownTables = s.ownTables || verdict.DDL
	s.ownSession = s.ownSession || verdict.Session || affected.ChangesSession
}

// complete adds what the catalog may have hidden from the changes, just before they commit.
func (s *scope) complete(ctx context.Context, changes *change.Set) {
	if !s.database.Catalogs.ServesCommit(ctx, s.caller) {
		changes.Anything = true
		s.database.WarnOfAnything(unknownTables)
	}
	s.version = s.version.CatchUp(changes)
}

// wholly returns every row of every table that a statement may change, for one that cannot be looked at afterwards.
func (s *scope) wholly(ctx context.Context, verdict *sqltext.Statement, affected catalog.Affected) change.Set {
	if s.lacks(&affected, verdict) {
		affected = s.affectedAnew(ctx, verdict)
	}
	changes := change.Set{Shape: verdict.Shape}
	changes.AddAffected(affected)
	// Such a table may be made by the statement itself.
	changes.Anything = changes.Anything || !verdict.Atomic && s.lacks(&affected, verdict)
	return changes
}
