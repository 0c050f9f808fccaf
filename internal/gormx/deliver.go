package gormx

import (
	"context"
	"reflect"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/rowset"
)

// rowsSetting is how GORM's Row chain tells Rows from Row.
const rowsSetting = "rows"

// Delivery is how a read's caller takes its rows. The zero value is for GORM's Query chain.
type Delivery struct {
	// RowChain is set in GORM's Row chain, which serves Scan, Row and Rows.
	RowChain bool
	// Streaming is set if the caller may read the rows one by one for as long as it likes.
	Streaming bool
	// Take, if set, is given the rows or the error in place of the statement.
	Take func(*rowset.Values, error)
}

// SeesColumnTypes reports whether code other than gorm.Scan may be given the *sql.Rows.
func (how Delivery) SeesColumnTypes() bool { return how.RowChain || how.Take != nil }

// Deliverer gives results to callers as GORM's own callbacks would. It is safe for concurrent use.
type Deliverer struct {
	shortcuts Shortcuts
	player    *rowset.Player
	// scanners is lossy: one that is displaced is compiled again.
	scanners [1 << 12]atomic.Pointer[compiledScanner]
}

type scannerKey struct {
	row    reflect.Type
	model  *schema.Schema
	layout uint64
	names  string
}

type compiledScanner struct {
	key scannerKey
	// scanner is nil if gorm.Scan must do the work.
	scanner *scanner
}

// NewDeliverer returns a Deliverer that takes only the given shortcuts.
func NewDeliverer(shortcuts Shortcuts, player *rowset.Player) *Deliverer {
	return &Deliverer{shortcuts: shortcuts, player: player}
}

var scanLogger = reflect.TypeOf(logger.Recorder.New())

// DeliveryOf returns how the caller of a statement in the Row chain, or else in the Query chain, takes its rows.
func (d *Deliverer) DeliveryOf(db *gorm.DB, rowChain bool) Delivery {
	if !rowChain {
		return Delivery{}
	}
	// Scan calls Rows too, but with a logger of its own.
	isRows := wantsRows(db) && reflect.TypeOf(db.Logger) != scanLogger
	return Delivery{RowChain: true, Streaming: isRows || !d.shortcuts.RowChain}
}

func wantsRows(db *gorm.DB) bool {
	setting, _ := db.Get(rowsSetting)
	rows, _ := setting.(bool)
	return rows
}

// Deliver gives the caller a result from a table with this layout. It fails if that cannot be decoded.
func (d *Deliverer) Deliver(db *gorm.DB, how Delivery, result *rowset.Result, layout *rowset.Layout) (ok bool) {
	if how.SeesColumnTypes() {
		values, err := result.Decode(layout.Columns)
		if err != nil {
			return false
		}
		d.deliverRows(db, how, values, nil)
		return true
	}
	stmt := db.Statement
	n, ok := d.scannerFor(db, result, layout).scan(stmt.Context, result.Rows, stmt.ReflectValue)
	if ok {
		db.RowsAffected = int64(n)
		if n == 0 && stmt.RaiseErrorOnNotFound {
			_ = db.AddError(gorm.ErrRecordNotFound)
		}
	} else {
		ok = d.replay(db, *result, layout.Columns)
	}
	if ok && stmt.Result != nil {
		stmt.Result.RowsAffected = db.RowsAffected
	}
	return ok
}

// FirstModel decodes the first row of a result outside any chain. It returns a pointer to a struct of
// the model, which may be shared: the caller may only copy it. If it is nil, only Deliver can decode the row.
func (d *Deliverer) FirstModel(
	ctx context.Context, model *schema.Schema, result *rowset.Result, layout *rowset.Layout,
) any {
	if !d.shortcuts.Scan {
		return nil
	}
	key := scannerKey{row: model.ModelType, model: model, layout: layout.ID, names: result.Names}
	s := d.scannerOf(key, func() *scanner { return newScanner(model, result.Columns(layout.Columns)) })
	if s == nil {
		return nil
	}
	return s.decode(ctx, result.Rows[0])
}

// Fail gives the caller an error in place of rows.
func (d *Deliverer) Fail(db *gorm.DB, how Delivery, err error) { d.deliverRows(db, how, nil, err) }

// deliverRows gives values, or else err, to a caller that scans for itself. The Query chain takes only the error.
func (d *Deliverer) deliverRows(db *gorm.DB, how Delivery, values *rowset.Values, err error) {
	switch {
	case how.Take != nil:
		how.Take(values, err)
	case !how.RowChain:
		_ = db.AddError(err)
	case wantsRows(db):
		db.Statement.Settings.Delete(rowsSetting)
		db.RowsAffected = -1
		db.Statement.Dest, db.Error = d.player.Rows(values, err)
	default:
		db.RowsAffected = -1
		db.Statement.Dest = d.player.Row(values, err)
	}
}

// replay has gorm.Scan fill the destination. It fails if the result cannot be decoded.
func (d *Deliverer) replay(db *gorm.DB, result rowset.Result, tableColumns []string) (ok bool) {
	rows, err := d.player.Rows(result.Decode(tableColumns))
	if err != nil {
		return false
	}
	defer func() { _ = db.AddError(rows.Close()) }()
	gorm.Scan(rows, db, 0)
	return true
}

// scannerFor returns the scanner of the statement's destination, or nil.
func (d *Deliverer) scannerFor(db *gorm.DB, result *rowset.Result, layout *rowset.Layout) *scanner {
	stmt := db.Statement
	if !d.shortcuts.Scan || len(stmt.ColumnMapping) > 0 || !stmt.ReflectValue.CanAddr() {
		return nil
	}
	row := stmt.ReflectValue.Type()
	// gorm.Scan has other rules behind an interface or a second pointer.
	if dest := reflect.TypeOf(stmt.Dest); dest == nil || dest.Kind() != reflect.Pointer || dest.Elem() != row {
		return nil
	}
	for _, kind := range [...]reflect.Kind{reflect.Slice, reflect.Pointer} {
		if row.Kind() == kind {
			row = row.Elem()
		}
	}
	key := scannerKey{row: row, model: stmt.Schema, layout: layout.ID, names: result.Names}
	return d.scannerOf(key, func() *scanner { return compileScanner(db, row, result.Columns(layout.Columns)) })
}

func (d *Deliverer) scannerOf(key scannerKey, compile func() *scanner) *scanner {
	hash := xxh3.HashStringSeed(key.names, key.layout^uint64(reflect.ValueOf(key.row).Pointer()))
	slot := &d.scanners[hash%uint64(len(d.scanners))]
	compiled := slot.Load()
	if compiled == nil || compiled.key != key {
		compiled = &compiledScanner{key, compile()}
		slot.Store(compiled)
	}
	return compiled.scanner
}

func compileScanner(db *gorm.DB, row reflect.Type, columns []string) *scanner {
	model := db.Statement.Schema
	switch {
	case row.Kind() != reflect.Struct && len(columns) == 1:
		return newScalarScanner(row)
	case row.Kind() != reflect.Struct || model == nil:
		return nil
	case row == model.ModelType:
		return newScanner(model, columns)
	}
	other := gorm.Statement{DB: db}
	if err := other.Parse(db.Statement.Dest); err != nil {
		return nil
	}
	return newScanner(other.Schema, columns)
}
