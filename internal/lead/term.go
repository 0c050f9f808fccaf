package lead

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// term is the time for which one stream is read. Three goroutines serve it: one
// reads into the inbox, one expires what it finds there, and one beats.
type term struct {
	follower *Follower
	database *database.Database
	stream   follow.Stream
	inbox    *inbox
	// isMySQL is set where the log leaves cascades out, and nothing tells when a change is visible.
	isMySQL bool
	// passed is sent a batch when all before the beat has expired. It holds what must expire once more.
	passed chan *batch

	// Only the goroutine that beats uses the rest.
	beat     control.Beat
	coverage map[follow.Table]follow.Coverage
	salts    map[follow.Table]int64
}

func newTerm(f *Follower, stream follow.Stream) *term {
	return &term{
		follower: f, database: f.Database, stream: stream,
		inbox:   newInbox(f.controlTable(), f.Database.Catalogs.Latest().Dialect),
		isMySQL: f.Database.Catalogs.Latest().Dialect.Server == sqltext.MySQL,
		passed:  make(chan *batch, 1),
		beat:    control.Beat{Term: nonZero(), Leader: processName()},
	}
}

func nonZero() int64 { return 1 + rand.Int64N(1<<52) }

// run returns the first error of the three goroutines.
func (t *term) run(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var all sync.WaitGroup
	all.Go(func() { end(t.stream.Read(ctx, t.inbox)) })
	all.Go(func() { end(t.keepExpiring(ctx)) })
	end(t.keepBeating(ctx))
	all.Wait()
	return context.Cause(ctx)
}

func (t *term) keepExpiring(ctx context.Context) error {
	unconfirmed := newBatch(maxUnconfirmed)
	for {
		b, err := t.inbox.take(ctx)
		if err != nil {
			return err
		}
		if err := t.expire(ctx, b); err != nil {
			return err
		}
		if t.isMySQL {
			unconfirmed.merge(b)
		}
		if b.endsWithBeat {
			t.passed <- unconfirmed // there is room, since one beat is under way at a time
			unconfirmed = newBatch(maxUnconfirmed)
		}
	}
}

func (t *term) keepBeating(ctx context.Context) error {
	for {
		began := clock.Now()
		if err := t.beatOnce(ctx); err != nil {
			return err
		}
		// The first beat only proves the stream, and readers are waiting for the second.
		if t.beat.Count > 1 && !tasks.Sleep(ctx, beatInterval-clock.Since(began)) {
			return ctx.Err()
		}
	}
}

// beatPatience lets a beat queue behind a transaction of a million rows. It also bounds the log that is kept.
const beatPatience = 25 * time.Second

var (
	errNoBeat = fmt.Errorf("a write to %s has not come back in the stream of changes within %v",
		control.TableName, beatPatience)
	errNotRevoked = errors.New("a change could neither be expired nor be revoked")
)

// beatOnce tells readers what the last beat has proved, and proves the next step.
func (t *term) beatOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, beatPatience, errNoBeat)
	defer cancel()
	table, conn := t.database.ControlTable(), t.stream.DB()
	t.database.Refresh(ctx, database.Reader, clock.Now())
	// The roster is checked after the time that this beat vouches for, and written before it.
	changed, err := t.updateRoster(ctx)
	if err != nil {
		return err
	}
	now, err := table.Now(ctx, conn)
	if err != nil {
		return err
	}
	t.beat.Count++
	t.inbox.expect(t.beat.String())
	if err := table.SetBeat(ctx, conn, t.beat); err != nil {
		return err
	}
	if changed {
		if err := t.database.Poll(ctx, conn); err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case unconfirmed := <-t.passed:
		// MySQL logs a change before it shows it, so a reader may have filled the old
		// row again. But it commits in the order of its log, and the beat has committed.
		if err := t.expire(ctx, unconfirmed); err != nil {
			return err
		}
	}
	if t.database.OwesFlush() {
		return errNotRevoked
	}
	t.beat.CaughtUp = now
	t.follower.failure.Store(nil)
	return nil
}

// updateRoster reports whether it has written a new roster.
func (t *term) updateRoster(ctx context.Context) (changed bool, err error) {
	coverage, err := t.stream.Cover(ctx, t.follower.wanted())
	if err != nil {
		return false, err
	}
	roster := t.rosterOf(coverage)
	// Until a beat has come back, a change from just before the stream may not be visible yet.
	if t.beat.CaughtUp == 0 {
		return false, nil
	}
	known := t.database.Member.View().Following.Roster
	if known.Term == roster.Term && maps.Equal(known.Tables, roster.Tables) {
		return false, nil
	}
	return true, t.database.ControlTable().SetRoster(ctx, t.stream.DB(), roster)
}

// rosterOf gives a new salt to each table whose coverage has changed.
func (t *term) rosterOf(coverage map[follow.Table]follow.Coverage) control.Roster {
	roster := control.Roster{Term: t.beat.Term, Tables: make(map[string]control.Standing, len(coverage))}
	salts := make(map[follow.Table]int64, len(coverage))
	for table, covered := range coverage {
		salts[table] = t.salts[table]
		if salts[table] == 0 || covered != t.coverage[table] {
			salts[table] = nonZero()
		}
		// Names with dots can give two tables one row.
		row := t.database.Names.Row(nameOf(table))
		standing := roster.Tables[row]
		standing.Salt ^= salts[table]
		standing.WhyNot = max(standing.WhyNot, covered.WhyNot)
		if standing.WhyNot != "" {
			standing.Salt = 0
		}
		roster.Tables[row] = standing
	}
	t.coverage = coverage
	t.salts = salts
	return roster
}
