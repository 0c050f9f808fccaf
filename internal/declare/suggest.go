package declare

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Suggest returns Go code that declares an index on the columns that a query fixes. The model may be nil.
func Suggest(q *sqltext.Select, model *schema.Schema) string {
	declaration := fmt.Sprintf("kasket.Table(%q)", q.Table)
	var fixed, key []string
	if model != nil && model.ModelType.Name() != "" {
		declaration = fmt.Sprintf("kasket.Model(&%s{})", model.ModelType.Name())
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
	case len(fixed) == 0:
		return declaration + ".WholeTable() // if the table is small and rarely written"
	case len(key) > 0 && !slices.ContainsFunc(key, isOpen):
		return declaration
	}
	for i, column := range fixed {
		fixed[i] = strconv.Quote(column)
	}
	return declaration + ".HasKasketOn(" + strings.Join(fixed, ", ") + ")"
}
