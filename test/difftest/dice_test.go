package difftest_test

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/test/apptest"
)

// operation does the same on whichever handle it is run.
type operation struct {
	seed  uint64
	table *table
	// ids holds, by table, the ids that exist and the next few.
	ids  map[string][]any
	kind func(*dice, *gorm.DB) apptest.Answer
}

func (o operation) run(db *gorm.DB) apptest.Answer {
	d := &dice{
		table:  o.table,
		random: rand.New(rand.NewPCG(o.seed, 0)),
		ids:    o.ids,
		strict: db.PrepareStmt && db.Name() == "mysql",
	}
	return o.kind(d, db)
}

// dice makes an operation's choices.
type dice struct {
	*table
	random *rand.Rand
	ids    map[string][]any
	// strict rules out misfits. Once a MySQL prepared statement has been given a
	// number it reads strings as numbers too, so plain GORM is no oracle there.
	strict bool
}

// roll returns a number from 0 to n-1.
func (d *dice) roll(n int) int { return d.random.IntN(n) }

func pick[T any](d *dice, from ...T) T { return from[d.roll(len(from))] }

func (d *dice) oneIn(n int) bool { return d.roll(n) == 0 }

func (d *dice) value(name string) any {
	c := d.columns[slices.IndexFunc(d.columns, func(c column) bool { return c.name == name })]
	if c.idOf != "" {
		return pick(d, d.ids[c.idOf]...)
	}
	return pick(d, c.values...)
}

func (d *dice) argument(column string) any {
	if d.oneIn(15) && !d.strict {
		return pick(d, misfits...)
	}
	return d.value(column)
}

func (d *dice) arguments(column string) []any {
	list := make([]any, 1+d.roll(5))
	for i := range list {
		list[i] = d.argument(column)
	}
	return list
}

func (d *dice) index() []string { return pick(d, slices.Concat(d.unique, d.indexes)...) }
func (d *dice) column() string  { return pick(d, d.columns...).name }
func (d *dice) key() string     { return strings.Join(d.unique[0], ", ") }

// blank returns a pointer to a zero model, and list one to a nil slice of them.
func (d *dice) blank() any { return reflect.New(reflect.TypeOf(d.model)).Interface() }
func (d *dice) list() any  { return reflect.New(reflect.SliceOf(reflect.TypeOf(d.model))).Interface() }

// with returns a pointer to a model with values in the named columns.
func (d *dice) with(db *gorm.DB, columns ...string) any {
	row := d.blank()
	stmt := gorm.Statement{DB: db}
	must(stmt.Parse(row))
	for _, name := range columns {
		must(stmt.Schema.LookUpField(name).Set(context.Background(), reflect.ValueOf(row), d.value(name)))
	}
	return row
}

// filled returns the columns of a new row, with or without a key that the database can generate.
func (d *dice) filled(withID bool) (names []string) {
	for _, c := range d.columns {
		if withID || c.idOf != d.name {
			names = append(names, c.name)
		}
	}
	return names
}

func (d *dice) row(db *gorm.DB) any {
	row := d.with(db, d.filled(d.oneIn(3))...)
	if item, ok := row.(*Item); ok && d.oneIn(2) {
		item.Settings = map[string]string{"k": "é"}
		item.Parts = make([]Part, d.roll(3))
	}
	return row
}

func (d *dice) rows(db *gorm.DB) any {
	list := reflect.ValueOf(d.list())
	columns := d.filled(d.oneIn(3))
	for range 1 + d.roll(3) {
		list.Elem().Set(reflect.Append(list.Elem(), reflect.ValueOf(d.with(db, columns...)).Elem()))
	}
	return list.Interface()
}

// where pins an index in one of GORM's spellings, and may add a filter.
func (d *dice) where(db *gorm.DB) *gorm.DB {
	index := d.index()
	if len(index) > 1 && d.oneIn(4) {
		tuple := func() []any { return []any{d.value(index[0]), d.value(index[1])} }
		return db.Where("("+strings.Join(index, ", ")+") IN ?", [][]any{tuple(), tuple()})
	}
	for _, column := range index {
		db = d.pin(db, column)
	}
	other := d.column()
	switch d.roll(20) {
	case 0:
		return db.Where(other+" > ?", d.value(other))
	case 1:
		return db.Not(map[string]any{other: d.value(other)})
	case 2:
		return db.Or(other+" = ?", d.value(other))
	case 3:
		return db.Where(other+" BETWEEN ? AND ?", d.value(other), d.value(other))
	case 4:
		return db.Where(d.text+" LIKE ?", "a%")
	case 5:
		return db.Where(other+" IS NULL\nOR "+other+" = ?", d.value(other))
	case 6:
		return d.pin(db, other)
	case 7, 8, 9:
		return db.Unscoped()
	}
	return db
}

func (d *dice) pin(db *gorm.DB, column string) *gorm.DB {
	switch d.roll(11) {
	case 0:
		return db.Where(column, d.argument(column))
	case 1:
		return db.Where(map[string]any{column: d.argument(column)})
	case 2:
		return db.Where(d.with(db, column), column)
	case 3:
		return db.Where(column+" = @v", map[string]any{"v": d.argument(column)})
	case 4:
		return db.Where("(? = "+d.name+"."+column+") /* ; */", d.argument(column))
	case 5:
		return db.Where(column+" IN ?", d.arguments(column))
	case 6:
		return db.Where(clause.IN{Column: column, Values: d.arguments(column)})
	case 7:
		return db.Where(column + pick(d, " = '1'", " = 'a'", " IN ('2', '3')", " IS NULL", " = 1"))
	}
	return db.Where(column+" = ?", d.argument(column))
}

// decorate puts comments, semicolons and spaces in and around a statement. Not
// every server accepts them all, and kasket must then fail as plain GORM does.
func (d *dice) decorate(sql string) string {
	if d.oneIn(3) {
		return sql
	}
	if d.oneIn(3) {
		sql = strings.ReplaceAll(sql, " ", pick(d, "  ", "\n", "\r\n", " \t", " /* c */ ", " /* ; ' */ ", " -- c\n"))
	}
	before := pick(d, "", "", "", " ", "\n\t", "/* c */", "/* DELETE; */ ", "-- c\n", "-- it's;\r\n", "# c\n", ";")
	after := pick(d, "", " ", "\n", ";", " ;\n", ";;", " -- c", " -- c;\n", " --", " # c", " /* c */", " /* ; */ ;",
		"; -- c", ";\n-- c\n", "; /* c */", "; /* c */ ;")
	return before + sql + after
}

func answer(db *gorm.DB, value any) apptest.Answer {
	a := apptest.Answer{Value: value, RowsAffected: db.RowsAffected}
	if db.Error != nil {
		// Some errors name the database, which twins do not share.
		a.Err = databaseName.ReplaceAllString(db.Error.Error(), "")
	}
	if strings.Contains(a.Err, "Scan error") {
		a.Value = nil // GORM fills the remaining fields with what earlier queries left in its pools
	}
	return a
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
