package difftest_test

import (
	"errors"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/test/apptest"
)

func write(d *dice, db *gorm.DB) apptest.Answer {
	if d.oneIn(5) {
		db = db.Session(&gorm.Session{SkipDefaultTransaction: true})
	}
	return pick(d, create, create, upsert, upsert, upsert, update, update, update, remove, raw, raw, transaction)(d, db)
}

func create(d *dice, db *gorm.DB) apptest.Answer {
	row, rows := d.row(db), d.rows(db)
	switch d.roll(7) {
	case 0:
		return answer(db.Create(rows), rows)
	case 1:
		return answer(db.CreateInBatches(rows, 2), rows)
	case 2:
		values := d.assignments(d.filled(false)...)
		return answer(pick(d, db.Table(d.name), db.Model(d.blank())).Create(values), values)
	case 3:
		row = d.blank()
		return answer(d.total(db).Where(d.with(db, d.index()...)).FirstOrCreate(row), row)
	}
	return answer(db.Create(row), row)
}

func upsert(d *dice, db *gorm.DB) apptest.Answer {
	var conflict clause.OnConflict
	for _, name := range pick(d, d.unique...) {
		conflict.Columns = append(conflict.Columns, clause.Column{Name: name})
	}
	rows := pick(d, d.row, d.rows)(db)
	switch d.roll(6) {
	case 0:
		return answer(db.Save(rows), rows)
	case 1:
		conflict = clause.OnConflict{DoNothing: true}
	case 2:
		conflict.UpdateAll = true
	case 3:
		conflict.DoUpdates = clause.Assignments(d.assignments(d.column()))
	default:
		conflict.DoUpdates = clause.AssignmentColumns(d.index())
	}
	return answer(db.Clauses(conflict).Create(rows), rows)
}

func (d *dice) assignments(columns ...string) map[string]any {
	values := map[string]any{}
	for _, name := range columns {
		values[name] = d.value(name)
	}
	return values
}

func update(d *dice, db *gorm.DB) apptest.Answer {
	row := d.with(db, d.unique[0]...)
	if d.oneIn(2) {
		row = d.blank()
		db = d.where(db)
	}
	if d.oneIn(6) {
		db = db.Clauses(clause.Returning{})
	}
	db = db.Model(row)
	column := d.column()
	switch {
	case d.oneIn(5) && d.counter != "":
		return answer(db.UpdateColumn(d.counter, gorm.Expr("("+d.counter+" + ?) % 4", 1)), nil)
	case d.oneIn(8):
		return answer(db.Update(d.text, gorm.Expr("UPPER("+d.text+")")), nil)
	case d.oneIn(4):
		return answer(db.Updates(d.with(db, column, d.column())), row)
	case d.oneIn(3):
		return answer(db.Update(column, d.argument(column)), row)
	}
	return answer(db.Updates(d.assignments(d.index()...)), row)
}

func remove(d *dice, db *gorm.DB) apptest.Answer {
	if d.oneIn(2) {
		db = db.Unscoped()
	}
	row := d.with(db, d.unique[0]...)
	rows := d.list()
	switch d.roll(5) {
	case 0:
		return unordered(d.where(db).Clauses(clause.Returning{}).Delete(rows), rows)
	case 1:
		return answer(db.Select(clause.Associations).Delete(row), row)
	case 2:
		return answer(db.Delete(row), row)
	}
	return answer(d.where(db).Delete(d.blank()), nil)
}

// rawWrites holds forms of SQL, each of which some of the servers accept. They
// take a value for SET and one for WHERE, or a whole ROW.
var rawWrites = []string{
	"UPDATE {table} SET {set} = @set WHERE {where} = @where",
	"update {table} AS t set {set} = @set where t.{where} = @where",
	"UPDATE {table} SET {set} = @set WHERE {where} <> @where ORDER BY {key} LIMIT 1",
	"UPDATE {table} SET {set} = @set WHERE {where} = @where RETURNING {key}",
	"UPDATE {table} SET {set} = @set " +
		"WHERE {where} IN (SELECT * FROM (SELECT {where} FROM {table} WHERE {where} = @where) x)",
	"UPDATE {table} SET {set} = @set FROM (SELECT 1 AS one) x WHERE {where} = @where",
	"UPDATE {table} JOIN (SELECT 1 AS one) x SET {set} = @set WHERE {where} = @where",
	"UPDATE IGNORE {table} SET {set} = @set WHERE {where} = @where",
	"UPDATE OR REPLACE {table} SET {set} = @set WHERE {where} = @where",
	"WITH x AS (SELECT 1) UPDATE {table} SET {set} = @set WHERE {where} = @where",
	"WITH x AS (DELETE FROM {table} WHERE {where} = @where RETURNING 1) SELECT count(*) FROM x",
	"DELETE FROM {table} WHERE {where} = @where",
	"DELETE FROM {table} WHERE {where} = @where RETURNING {key}",
	"DELETE t FROM {table} t WHERE {where} = @where",
	"INSERT INTO {table} ({columns}) VALUES @row",
	"INSERT INTO {table} ({columns}) VALUES @row RETURNING {key}",
	"INSERT IGNORE INTO {table} ({columns}) VALUES @row",
	"INSERT OR IGNORE INTO {table} ({columns}) VALUES @row",
	"REPLACE INTO {table} ({columns}) VALUES @row",
	"INSERT INTO {table} ({columns}) VALUES @row ON DUPLICATE KEY UPDATE {set} = @set",
	"INSERT INTO {table} ({columns}) VALUES @row ON CONFLICT ({key}) DO UPDATE SET {set} = @set",
}

func raw(d *dice, db *gorm.DB) apptest.Answer {
	set := d.column()
	where := d.index()[0]
	columns := d.filled(d.oneIn(2))
	var row []any
	for _, name := range columns {
		row = append(row, d.value(name))
	}
	names := strings.NewReplacer(
		"{table}", d.name, "{set}", set, "{where}", where, "{key}", d.key(), "{columns}", strings.Join(columns, ","))
	sql := d.decorate(names.Replace(pick(d, rawWrites...)))
	args := map[string]any{"set": d.value(set), "where": d.argument(where), "row": row}
	rows := d.list()
	switch d.roll(4) {
	case 0:
		return unordered(db.Raw(sql, args).Scan(rows), rows)
	case 1:
		return unordered(db.Raw(sql, args).Find(rows), rows)
	}
	return answer(db.Exec(sql, args), nil)
}

// transaction runs some reads and writes, which may be transactions too, and may roll back.
func transaction(d *dice, db *gorm.DB) apptest.Answer {
	var answers []apptest.Answer
	err := db.Transaction(func(tx *gorm.DB) error {
		for range 1 + d.roll(4) {
			answers = append(answers, pick(d, read, write, write, write, nested)(d, tx))
		}
		return pick(d, nil, nil, errors.New("changed its mind"))
	})
	return answer(&gorm.DB{Error: err}, answers)
}

func nested(d *dice, db *gorm.DB) apptest.Answer {
	if d.oneIn(2) {
		return transaction(d, db)
	}
	answers := []apptest.Answer{answer(db.SavePoint("mark"), nil), write(d, db)}
	return answer(db.RollbackTo("mark"), answers)
}
