package near

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/store"
)

const (
	// logTime is how long a log outlasts its last record. Losing it only drops the copies.
	logTime = time.Hour
	// restTime spaces out reads of a log that has just failed.
	restTime = 250 * time.Millisecond
)

// Config is what a [Log] needs.
type Config struct {
	// Do calls the store, with a deadline. Key is that of the log in it.
	Do  func(context.Context, []store.Op) (storeID string, err error)
	Key string
	// Copies may be shared with other logs.
	Copies *Copies
	Tasks  *tasks.Group
	// Failed is told why the log could not be read.
	Failed func(ctx context.Context, began clock.Instant, err error)
}

// Log is one process's end of one database's log. It is safe for concurrent use.
type Log struct {
	config Config
	marks  marks
	// lease is nil until the log has been read.
	lease atomic.Pointer[lease]

	// reads runs one read at a time, and only they use anchor.
	reads  tasks.Job
	anchor anchor
}

// anchor is the last record that has been applied. The zero anchor is in no log.
type anchor struct {
	storeID, position string
	random            uint64
}

// NewLog returns a Log, which is read only while copies are asked for.
func NewLog(config Config) *Log {
	l := &Log{config: config}
	l.reads = tasks.Job{Group: config.Tasks, Work: l.renew, Timeout: time.Minute, Rest: restTime}
	return l
}

// Stamp returns that of a copy whose entry or tokens are about to be asked for.
func (l *Log) Stamp() Stamp { return Stamp(l.marks.latest.Load()) }

// Append ends a table's copies that have one of the marks: at once in this process, and within the table's
// delay in every other. The store must have acknowledged the end of their entries, or they would be copied again.
func (l *Log) Append(ctx context.Context, t Table, marks []Mark) (storeID string, err error) {
	if len(marks) > mostMarks {
		marks = []Mark{t.Whole()}
	}
	l.marks.note(marks)
	return l.config.Do(ctx, []store.Op{l.appending(marks)})
}

func (l *Log) appending(marks []Mark) store.Op {
	return store.Op{Kind: store.Append, Key: l.config.Key, Value: newRecord(marks).String(), TTL: logTime}
}

var errNoRecords = errors.New("kasket: store: the log does not keep its records")

// renew reads the log, and begins one if there is none.
func (l *Log) renew(ctx context.Context) error {
	began := clock.Now()
	err := l.read(ctx)
	if errors.Is(err, errNoRecords) {
		err = l.read(ctx, l.appending(nil))
	}
	if err != nil {
		l.config.Failed(ctx, began, err)
	}
	return err
}

// read applies the records after the anchor, and only then takes a lease.
func (l *Log) read(ctx context.Context, first ...store.Op) error {
	first = append(first, store.Op{Kind: store.Tail, Key: l.config.Key, Old: l.anchor.position})
	tail := &first[len(first)-1]
	sent := clock.Now()
	storeID, err := l.config.Do(ctx, first)
	if err != nil {
		return err
	}
	records := parseRecords(tail.Value)
	if len(records) == 0 {
		// An empty log proves nothing: records may have come and gone with it.
		l.anchor = anchor{}
		return errNoRecords
	}
	if storeID == l.anchor.storeID && records[0].random == l.anchor.random {
		for _, r := range records[1:] {
			l.marks.note(r.marks)
		}
	} else {
		l.marks.dropAll()
	}
	l.anchor = anchor{storeID: storeID, position: tail.Old, random: records[len(records)-1].random}
	l.lease.Store(&lease{sent: sent, storeID: storeID})
	return nil
}

// ChooseDelay returns the delay that suits a table in this store, from the quickest of a few round trips.
func (l *Log) ChooseDelay(ctx context.Context) (time.Duration, error) {
	const attempts = 8
	delay := longestDelay
	for i := 0; i < attempts && delay > shortestDelay; i++ {
		began := clock.Now()
		if _, err := l.config.Do(ctx, []store.Op{{Kind: store.Get, Key: l.config.Key + "?"}}); err != nil {
			return 0, err
		}
		delay = min(delay, (roundTripsPerDelay * clock.Since(began)).Round(time.Millisecond))
	}
	return max(delay, shortestDelay), nil
}
