package control

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"math"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
)

// Member is one process's part in the protocol. Polls may overlap, and no lock
// is held while one waits for the database.
type Member struct {
	Table Table

	id   string
	view atomic.Pointer[View]
	// announcements counts the times that another process has asked for a check of the catalog.
	announcements atomic.Int64

	// mu guards the replacing of the view, and what follows.
	mu sync.Mutex
	// departures counts the calls of Leave, which void the polls under way.
	departures int
	// leaving is closed when a Leave is over. It is nil if none is under way.
	leaving chan struct{}
	// views counts those that have been installed.
	views uint64
}

// NewMember returns a Member whose view is too old for any use.
func NewMember(table Table) *Member {
	m := &Member{Table: table, id: "process " + rand.Text()}
	m.view.Store(noView)
	return m
}

const longAgo = math.MinInt64 / 2

var noView = &View{process: unclaimed, checksum: noChecksum, polled: longAgo, counted: longAgo}

// View returns the latest view.
func (m *Member) View() *View { return m.view.Load() }

// Announcements returns a number that grows when another process has changed the catalog.
func (m *Member) Announcements() int64 { return m.announcements.Load() }

// reading is the answer to one query of the table.
type reading struct {
	// base is the view, and departures their number, when the query began.
	base       *View
	departures int
	// A view dates from the start of its query, but what it first saw from the end: each is the safe side.
	began, ended clock.Instant

	process *Row
	roster  *Row
	rows    []*Row
	extent  extent
}

// extent is how much of the table a reading tells of.
type extent uint8

const (
	oneRow extent = iota
	// unchanged means that all rows are as in the base view.
	unchanged
	allRows
)

// begin starts a reading.
func (m *Member) begin(ctx context.Context) (*reading, error) {
	for {
		m.mu.Lock()
		r := &reading{base: m.View(), departures: m.departures, began: clock.Now(), process: unclaimed}
		leaving := m.leaving
		m.mu.Unlock()
		if leaving == nil {
			return r, nil
		}
		select {
		case <-leaving:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *reading) end(rows []*Row) {
	r.ended = clock.Now()
	for _, row := range rows {
		switch row.Name {
		case processRow:
			r.process = row
		case rosterRow:
			r.roster = row
		default:
			r.rows = append(r.rows, row)
		}
	}
}

func (r *reading) loadAll(ctx context.Context, conn gorm.ConnPool, table Table) error {
	rows, checksum, err := table.Load(ctx, conn, r.base.checksum)
	r.end(rows)
	r.extent = allRows
	if checksum == r.base.checksum {
		r.extent, r.rows = unchanged, nil
	}
	return err
}

var errContended = errors.New("other processes keep changing the control table")

// Poll reads the table, and makes the view at least as new as that. It writes
// only if this process must register before it may use what it has read.
func (m *Member) Poll(ctx context.Context, conn gorm.ConnPool) error {
	const attempts = 20
	for range attempts {
		r, err := m.begin(ctx)
		if err != nil {
			return err
		}
		if err := r.loadAll(ctx, conn, m.Table); err != nil {
			return err
		}
		if m.install(r) {
			return nil
		}
		if m.isCounted(r.process) {
			continue // a Leave came between
		}
		if err := m.Table.Swap(ctx, conn, m.registered(r.process)); err != nil {
			return err
		}
	}
	return errContended
}

// pollRow brings one row of the view up to date, and leaves the view's age as it is.
func (m *Member) pollRow(ctx context.Context, conn gorm.ConnPool, name string) error {
	r, err := m.begin(ctx)
	if err != nil {
		return err
	}
	rows, err := m.Table.LoadOne(ctx, conn, name)
	if err != nil {
		return err
	}
	r.end(rows)
	if m.install(r) {
		return nil
	}
	return m.Poll(ctx, conn)
}

// isCounted reports whether the process row keeps every other process from taking itself for alone.
func (m *Member) isCounted(process *Row) bool {
	return process.Owner == m.id || process.Owner == Several
}

// install makes a reading part of the view, unless this process must register first.
func (m *Member) install(r *reading) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.View()
	// Another process that has only asked to be alone is not so until SettleTime after this one was last
	// counted. Until then reads go on, even if the database holds back the write that would object.
	objectionPending := !r.process.Open() && !last.Expired(r.ended.Add(ViewTTL))
	if r.departures != m.departures || !m.isCounted(r.process) && !objectionPending {
		return false
	}
	next := r.applyTo(last)
	if r.extent != oneRow && m.isCounted(r.process) {
		next.counted = max(last.counted, r.began)
	}
	next.Alone = next.process.Owner == m.id && next.process.Open()
	_, next.private = m.Table.(*Memory)
	if isAnnouncement(last.process, next.process) {
		m.announcements.Add(1)
	}
	m.views++
	next.Serial = m.views
	m.view.Store(next)
	return true
}

// isAnnouncement tells an announcement from a request to be alone and its objection, which raise the rev by two.
func isAnnouncement(before, after *Row) bool {
	return before.Owner == after.Owner && before.Epoch == after.Epoch && (after.Rev-before.Rev)%2 != 0
}

// applyTo returns the view after the reading.
func (r *reading) applyTo(last *View) *View {
	next := *last
	if r.extent != oneRow {
		next.polled = max(last.polled, r.began)
	}
	// Of two readings that overlapped, either may have the later rows. One that
	// overlapped no other is believed even if rows are gone, as after a restore.
	replaces := last == r.base && r.extent != oneRow
	if replaces || r.process.Rev > last.process.Rev {
		r.process.noteSeen(last.process, r.ended)
		next.process = r.process
		next.Paused = r.process.Paused
	}
	next.Following = last.Following.after(r, replaces)
	if r.extent == unchanged {
		return &next
	}
	next.Tables = make(map[string]*Row, len(last.Tables)+1)
	if !replaces {
		maps.Copy(next.Tables, last.Tables)
	}
	for _, row := range r.rows {
		if row.Rev > next.Row(row.Name).Rev {
			row.noteSeen(last.Row(row.Name), r.ended)
			next.Tables[row.Name] = row
		}
	}
	next.checksum = next.Following.checksum()
	next.Claimed = 0
	for _, row := range next.Tables {
		next.checksum += row.checksum()
		if row.Owner != "" {
			next.Claimed++
		}
	}
	return &next
}

// registered returns the process row after this process has joined.
func (m *Member) registered(process *Row) *Row {
	next := process.successor()
	if process.Owner == "" {
		next.Owner = m.id
	} else {
		next.Owner = Several
		next.Epoch |= 1
	}
	return next
}

// successor returns a copy of the row at its next rev, with no time waited.
func (r *Row) successor() *Row {
	next := *r
	next.Rev++
	next.Waited, next.Drained = 0, false
	if r.Rev == 0 {
		next.Epoch = newEpoch()
	}
	return &next
}

// newEpoch starts at random, so that entries from before a row was lost do not come back.
func newEpoch() int64 { return 2 * mathrand.Int64N(1<<60) }

// Peek reads a table without registering, since a lone application would then stop being alone.
func Peek(ctx context.Context, conn gorm.ConnPool, table Table) (*View, error) {
	r := &reading{base: noView, began: clock.Now(), process: unclaimed}
	if err := r.loadAll(ctx, conn, table); err != nil {
		return nil, err
	}
	return r.applyTo(noView), nil
}

// Leave lets the next process be alone at once, if this one was and idle
// reports that it has no write under way. Later writes poll first.
func (m *Member) Leave(ctx context.Context, conn gorm.ConnPool, idle func() bool) error {
	over := make(chan struct{})
	m.mu.Lock()
	m.departures++
	m.leaving = over
	last := m.view.Swap(noView)
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.leaving = nil
		close(over)
	}()
	if !idle() {
		m.view.Store(last)
		return nil
	}
	v, err := Peek(ctx, conn, m.Table)
	if err != nil || v.process.Owner != m.id || !v.process.Open() {
		return err
	}
	next := v.process.successor()
	next.Owner = ""
	return m.Table.Swap(ctx, conn, next)
}
