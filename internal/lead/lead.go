// Package lead runs a follower: it reads the database's log of changes, and expires what has changed.
//
// One process leads at a time, for a term. It writes a beat to the control table, and
// waits for that to come back in the stream. By then it has seen all that committed before the
// beat, so once that has expired the next beat says so. Readers stop when this gets too old.
package lead

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	// beatInterval leaves most of control.MaxLag for the stream, and for the age of a reader's view.
	beatInterval = 200 * time.Millisecond
	// suspicion is the lag at which other processes try to take over.
	suspicion = time.Second
	// failedInterval spaces out terms that fail.
	failedInterval = time.Second
	// patience is how long a step may take. A new term is then the quicker way to catch up.
	patience = 10 * time.Second
)

// Follower is one process's part in following a database.
type Follower struct {
	Source   follow.Source
	Database *database.Database
	Monitor  *monitor.Monitor
	// Declared lists tables to follow before anyone has read them.
	Declared []sqltext.Name

	// term is that of this process, while it leads.
	term    atomic.Int64
	failure atomic.Pointer[error]
}

// Leads reports whether a beat is that of this process.
func (f *Follower) Leads(beat control.Beat) bool { return beat.Term != 0 && beat.Term == f.term.Load() }

// Err returns why this process has last failed to lead, unless a follower has caught up since.
func (f *Follower) Err() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *Follower) controlTable() follow.Table {
	return follow.Table{Schema: f.Database.Names.Home(), Name: control.TableName}
}

// Check fails if this process could not lead.
func (f *Follower) Check(ctx context.Context) error {
	stream, err := f.Source.Open(f.controlTable())
	if err != nil {
		return err
	}
	defer stream.Close()
	return f.check(ctx, stream)
}

var errElsewhere = errors.New("its DSN leads to another server or database than the application's")

func (f *Follower) check(ctx context.Context, stream follow.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	session, _, err := catalog.ReadSession(ctx, stream.DB(), f.Database.Catalogs.Latest().Dialect.Server)
	if err != nil {
		return err
	}
	if !f.sharesLog(session) {
		f.Database.Catalogs.Check(ctx, database.Operator) // the server may have restarted
	}
	if !f.sharesLog(session) {
		return errElsewhere
	}
	if err := stream.Check(ctx); err != nil {
		return err
	}
	table := f.Database.ControlTable()
	if err = table.CheckRights(ctx, stream.DB()); catalog.IsDenied(err) {
		if user, unknown := stream.User(ctx); unknown == nil {
			return fmt.Errorf("%w\nRun:\n%s", err, table.GrantSQL(user))
		}
	}
	return err
}

// sharesLog reports whether a session has the application's log. MySQL has one for all its databases.
func (f *Follower) sharesLog(s catalog.Session) bool {
	ours := f.Database.Catalogs.Latest()
	return s.Instance == ours.Instance && (s.Database == ours.Database || s.Dialect.Server == sqltext.MySQL)
}

// Run leads whenever no other process does, until ctx ends. Meanwhile it holds no connection.
func (f *Follower) Run(ctx context.Context) {
	for pause := time.Duration(0); tasks.Sleep(ctx, pause); {
		pause = beatInterval
		began := clock.Now()
		f.Database.Refresh(ctx, database.Writer, began)
		if lag, known := f.Database.Member.View().Following.Lag(); known && lag < suspicion {
			f.failure.Store(nil)
			continue
		}
		err := f.lead(ctx)
		if errors.Is(err, follow.ErrTaken) || ctx.Err() != nil {
			pause = 2 * beatInterval
			continue
		}
		err = fmt.Errorf("kasket: Config.Follow: %w", err)
		f.failure.Store(&err)
		f.Monitor.Failed(ctx, "", began, err)
		f.Monitor.Warn("follower failed",
			fmt.Sprintf("nothing is cached until a process follows the database again: %v", errors.Unwrap(err)))
		pause = failedInterval
	}
}

// lead serves one term, and returns why it has ended.
func (f *Follower) lead(ctx context.Context) error {
	stream, err := f.Source.Open(f.controlTable())
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := f.check(ctx, stream); err != nil {
		return err
	}
	if err := stream.Lead(ctx, f.wanted()); err != nil {
		return err
	}
	t := newTerm(f, stream)
	f.term.Store(t.beat.Term)
	defer f.term.Store(0)
	return t.run(ctx)
}

// wanted returns the tables that are declared here, and all that a row of the control table may stand for.
func (f *Follower) wanted() []follow.Table {
	var rows []string
	for row := range f.Database.Member.View().Tables {
		if row != control.ComputedRow {
			rows = append(rows, row)
		}
	}
	for _, name := range f.Declared {
		if t, why := f.Database.ResolveKnown(name); why == nil {
			rows = append(rows, f.Database.Names.Row(t.Name))
		}
	}
	slices.Sort(rows)
	return TablesOf(&f.Database.Names, slices.Compact(rows))
}

// TablesOf returns the tables that rows of the control table may stand for.
func TablesOf(names *control.Names, rows []string) (tables []follow.Table) {
	for _, row := range rows {
		for name := range names.Tables(row) {
			tables = append(tables, follow.Table{Schema: name.Schema, Name: name.Table})
		}
	}
	return tables
}

func nameOf(t follow.Table) sqltext.Name { return sqltext.Name{Schema: t.Schema, Table: t.Name} }

func processName() string {
	host, _ := os.Hostname() // the process ID will do
	return fmt.Sprintf("%s:%d", host, os.Getpid())
}
