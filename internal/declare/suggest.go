package declare

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Suggest returns Go code for a declaration that would cache a query, or "" if none is wise. The model may be nil.
func Suggest(q *sqltext.Select, model *schema.Schema) string {
	declaration := declarationOf(q.Table, model)
	var fixed, key []string
	if model != nil && model.ModelType.Name() != "" {
		key = model.PrimaryFieldDBNames
	}
	for _, c := range q.Where {
		for _, column := range c.Columns {
			if c.Values[0].Kind != sqltext.Null && !slices.Contains(fixed, column) {
				fixed = append(fixed, column)
			}
		}
	}
	isOpen := func(column string) bool { return !slices.Contains(fixed, column) }
	switch {
	case len(fixed) == 0 && readsAllRows(q):
		return declaration + ".WholeTable() // if the table is small and rarely written"
	case len(fixed) == 0:
		return ""
	case len(key) > 0 && !slices.ContainsFunc(key, isOpen):
		return declaration
	}
	for i, column := range fixed {
		fixed[i] = strconv.Quote(column)
	}
	return declaration + ".HasKasketOn(" + strings.Join(fixed, ", ") + ")"
}

// readsAllRows reports whether a query shows that the application takes its table to be small.
// It may leave out the rows that are soft-deleted.
func readsAllRows(q *sqltext.Select) bool {
	filters := func(c sqltext.Condition) bool { return len(c.Columns) == 0 || c.Values[0].Kind != sqltext.Null }
	return q.Plain && !q.Counts && !q.IsCut() && !slices.ContainsFunc(q.Where, filters)
}

// SuggestLocal returns Go code that declares a table Local, or "" if it is already.
func (s *Set) SuggestLocal(table string) string {
	name := sqltext.ParseName(table)
	if slices.ContainsFunc(s.applying(name, nil), func(d *Declared) bool { return d.Spec.Local }) {
		return ""
	}
	return declarationOf(name, s.ReaderOf(name, nil)) + ".Local()"
}

func declarationOf(table sqltext.Name, model *schema.Schema) string {
	if model != nil && model.ModelType.Name() != "" {
		return fmt.Sprintf("kasket.Model(&%s{})", model.ModelType.Name())
	}
	return fmt.Sprintf("kasket.Table(%q)", table)
}
