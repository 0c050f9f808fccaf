package lead

import (
	"context"
	"database/sql/driver"
	"slices"
	"sync"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// inbox is the [follow.Sink] of a term. It gathers changes while the last ones are being expired.
type inbox struct {
	control follow.Table
	dialect sqltext.Dialect
	// filled is signalled when there may be something to take.
	filled chan struct{}

	mu sync.Mutex
	// beforeBeat is a batch that the beat has closed, or nil. It comes before open.
	beforeBeat, open *batch
	// beat is the text of the one under way, if any.
	beat driver.Value
}

func newInbox(control follow.Table, dialect sqltext.Dialect) *inbox {
	return &inbox{control: control, dialect: dialect, filled: make(chan struct{}, 1), open: newBatch(change.MaxRows)}
}

// expect has the row with this text close a batch.
func (in *inbox) expect(beat string) { in.update(func() { in.beat = beat }) }

func (in *inbox) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	select {
	case in.filled <- struct{}{}:
	default:
	}
}

// Row implements [follow.Sink].
func (in *inbox) Row(row follow.Row) {
	in.update(func() {
		switch {
		case row.Table != in.control:
			in.open.addRow(row)
		case in.beat != nil && slices.Contains(row.New, in.beat):
			in.open.endsWithBeat = true
			in.beforeBeat = in.open
			in.open = newBatch(change.MaxRows)
			in.beat = nil
		}
	})
}

// Table implements [follow.Sink].
func (in *inbox) Table(table follow.Table, xid uint32) {
	in.update(func() {
		in.open.addTable(table)
		in.open.addXID(xid)
	})
}

// Statement implements [follow.Sink].
func (in *inbox) Statement(schema, sql string) {
	if parsed := sqltext.Parse(in.dialect, sql); parsed.ChangesRows() || len(parsed.Calls) > 0 {
		in.update(func() { in.open.addStatement(statement{schema, parsed}) })
	}
}

// Anything implements [follow.Sink].
func (in *inbox) Anything() { in.update(func() { in.open.anything = true }) }

// take waits for the next batch.
func (in *inbox) take(ctx context.Context) (*batch, error) {
	for {
		if b := in.next(); b != nil {
			return b, nil
		}
		select {
		case <-in.filled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (in *inbox) next() (b *batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.beforeBeat != nil:
		b = in.beforeBeat
		in.beforeBeat = nil
	case !in.open.isEmpty():
		b = in.open
		in.open = newBatch(change.MaxRows)
	}
	return b
}
