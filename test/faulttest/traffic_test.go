package faulttest

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
)

func (w *Worker) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	const enough = 5
	if len(w.tally.Failures) < enough {
		w.tally.Failures = append(w.tally.Failures, err.Error())
	}
}

func (w *Worker) record(op Op) {
	if w.Record {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.history = append(w.history, op)
	}
}

// readAny reads an item or a shelf, and checks it against the ledger.
func (w *Worker) readAny() {
	id := 1 + rand.Int64N(itemCount)
	op := Op{Group: groupOf(id), ID: id, Call: w.ledger.clock.Add(1)}
	if rand.N(3) == 0 {
		op.ID, op.Shelf = 0, shelfOf(id, rand.Int64N(4))
	}
	least, _ := w.ledger.bounds(op.Group)
	if err := w.find(&op); err != nil {
		if !w.DatabaseMayFail {
			w.fail(fmt.Errorf("failed read: %w", err))
		}
		return
	}
	_, greatest := w.ledger.bounds(op.Group)
	op.Return = w.ledger.clock.Add(1)
	if err := op.check(least, greatest); err != nil {
		w.fail(err)
	}
	w.reads.Add(1)
	w.record(op)
}

func (w *Worker) find(op *Op) (err error) {
	var labelled []LabelledItem
	switch {
	case w.Build != newBuild && op.ID != 0:
		return w.db.Find(&op.Found, op.ID).Error
	case w.Build != newBuild:
		return w.db.Find(&op.Found, "shelf = ?", op.Shelf).Error
	case op.ID != 0:
		err = w.db.Find(&labelled, op.ID).Error
	default:
		err = w.db.Find(&labelled, "label = ? AND shelf = ?", "new", op.Shelf).Error
	}
	for _, found := range labelled {
		op.Found = append(op.Found, found.Item)
	}
	return err
}

// writeAny raises an item's version by one, in a transaction or in one statement.
func (w *Worker) writeAny() {
	w.idle.RLock()
	defer w.idle.RUnlock()
	advance := w.advanceIfUnchanged
	if w.Isolation != sql.LevelDefault || rand.N(2) == 0 {
		advance = func(id int64) (int64, error) { return w.advanceLocking(id, func() error { return nil }) }
	}
	if w.Counts && rand.N(2) == 0 {
		advance = w.advanceCounter
	}
	err := w.write(1+rand.Int64N(itemCount), advance)
	if err != nil && !w.DatabaseMayFail && !errors.Is(err, errOvertaken) {
		w.fail(fmt.Errorf("failed write: %w", err))
	}
}

// errOvertaken is a conflict with another writer that plain GORM has too.
var errOvertaken = errors.New("another write came first")

func (w *Worker) write(id int64, advance func(id int64) (int64, error)) error {
	began, call := time.Now(), w.ledger.clock.Add(1)
	version, err := advance(id)
	if err != nil {
		return err
	}
	raise(&w.ledger.items[id].returned, version)
	w.ledger.items[id].writes.Add(1)
	w.record(Op{Call: call, Return: w.ledger.clock.Add(1), Group: groupOf(id), ID: id, Wrote: version})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.add(Tally{Writes: 1, SlowestWrite: time.Since(began)})
	return nil
}

func (w *Worker) update(db *gorm.DB, id, version int64) *gorm.DB {
	raise(&w.ledger.items[id].tried, version)
	var model any = &Item{ID: id}
	if w.Build == newBuild {
		model = &LabelledItem{Item: Item{ID: id}}
	}
	return db.Model(model).Updates(map[string]any{"version": version, "shelf": shelfOf(id, version)})
}

func (w *Worker) advanceLocking(id int64, beforeCommit func() error) (version int64, err error) {
	err = w.db.Transaction(func(tx *gorm.DB) error {
		var old Item
		if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Take(&old, id).Error; err != nil {
			if w.Isolation != sql.LevelDefault && isConflict(err) {
				return errOvertaken
			}
			return err
		}
		version = old.Version + 1
		if err := w.update(tx, id, version).Error; err != nil {
			return err
		}
		return beforeCommit()
	}, &sql.TxOptions{Isolation: w.Isolation})
	// Serializable transactions on one page of an index conflict in PostgreSQL.
	if w.Isolation == sql.LevelSerializable && w.db.Name() == "postgres" && isConflict(err) {
		err = errOvertaken
	}
	return version, err
}

func isConflict(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code == "40001"
	}
	const recordChanged = 1020
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && e.Number == recordChanged
}

func (w *Worker) advanceIfUnchanged(id int64) (version int64, err error) {
	var old Item
	if err := w.db.Clauses(kasket.Bypass).Take(&old, id).Error; err != nil {
		return 0, err
	}
	result := w.update(w.db.Where("version = ?", old.Version), id, old.Version+1)
	if result.Error == nil && result.RowsAffected == 0 {
		return 0, errOvertaken
	}
	return old.Version + 1, result.Error
}
