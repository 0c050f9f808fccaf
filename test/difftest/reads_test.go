package difftest_test

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"
)

func read(d *dice, db *gorm.DB) apptest.Answer {
	one, many := d.blank(), d.list()
	if d.oneIn(5) {
		// NULL clears some fields and leaves others as they were.
		one = d.with(db, d.filled(false)[min(2, len(d.filled(false))):]...)
	}
	rows := d.where(db.Model(d.blank()))
	key := d.unique[0][0]
	switch d.roll(24) {
	case 0:
		for _, column := range pick(d, d.unique...) {
			db = db.Where(column+" = ?", d.value(column))
		}
		return answer(db.Take(one), one)
	case 1:
		one = d.with(db, d.unique[0]...)
		return answer(d.total(db).First(one), one)
	case 2:
		return unordered(db.Find(many, map[string]any{key: d.arguments(key)}), many)
	case 3, 4:
		return answer(d.total(rows).First(one), one)
	case 5:
		return answer(d.total(rows).Last(one), one)
	case 6:
		pointers := reflect.New(reflect.SliceOf(reflect.TypeOf(one))).Interface()
		return unordered(rows.Find(pointers), pointers)
	case 7:
		order := d.column() + pick(d, "", " DESC") + ", " + d.key()
		return answer(rows.Order(order).Limit(d.roll(4)).Offset(d.roll(2)).Find(many), many)
	case 8:
		return answer(rows.Order(d.key()).Limit(d.roll(4)-1).Find(many), many)
	case 9:
		var count int64
		return answer(rows.Count(&count), &count)
	case 10:
		var values []sql.NullString
		return unordered(rows.Pluck(d.column(), &values), &values)
	case 11:
		var values []sql.NullString
		return unordered(rows.Distinct().Pluck(cmp.Or(d.counter, key), &values), &values)
	case 12:
		return unordered(rows.Select([]string{key, d.column()}).Find(many), many)
	case 13:
		var maps []map[string]any
		return unordered(rows.Find(&maps), &maps)
	case 14:
		var maps []map[string]any
		return answer(d.where(db.Table(d.name)).Order(d.key()).Find(&maps), &maps)
	case 15:
		return unordered(rows.Scan(many), many)
	case 16, 20, 21:
		return rawRead(d, db)
	case 17:
		if _, inside := db.Statement.ConnPool.(gorm.TxCommitter); inside {
			break // in an aborted transaction, GORM's prepared Row panics
		}
		var value any
		column := d.index()[0]
		err := db.Model(one).Where(column+" = ?", d.value(column)).Select(d.column()).Order(d.key()).Row().Scan(&value)
		return answer(&gorm.DB{Error: err}, value)
	case 18, 19:
		if d.association != "" {
			thereAndBack := map[string]string{"Parts": "Parts.Item", "Item": "Item.Parts"}[d.association]
			rows = rows.Preload(pick(d, d.association, thereAndBack))
		}
	}
	return unordered(rows.Find(many), many)
}

func rawRead(d *dice, db *gorm.DB) apptest.Answer {
	column := d.index()[0]
	query := db.Raw(d.decorate("select * from "+d.name+" t where t."+column+" in ?"), d.arguments(column))
	rows := d.list()
	if d.oneIn(2) {
		return unordered(query.Scan(rows), rows)
	}
	return unordered(query.Find(rows), rows)
}

// total makes the order of First and Last total, which for a composite key it is not.
func (d *dice) total(db *gorm.DB) *gorm.DB {
	if len(d.unique[0]) > 1 {
		return db.Order(d.key())
	}
	return db
}

// unordered returns the answer to a query that leaves the order of rows open.
func unordered(db *gorm.DB, dest any) apptest.Answer {
	sortRows(reflect.ValueOf(dest))
	return answer(db, dest)
}

func sortRows(v reflect.Value) {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Struct:
		sortRows(v.FieldByName("Parts"))
		sortRows(v.FieldByName("Item"))
	case reflect.Slice:
		rows := make([]any, v.Len())
		for i := range rows {
			sortRows(v.Index(i))
			rows[i] = v.Index(i).Interface()
		}
		slices.SortFunc(rows, func(a, b any) int { return cmp.Compare(describe(a), describe(b)) })
		for i, row := range rows {
			v.Index(i).Set(reflect.ValueOf(row))
		}
	}
}

func describe(value any) string {
	text, err := json.Marshal(value)
	must(err)
	return string(text)
}
