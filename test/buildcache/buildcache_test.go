package buildcache_test

import (
	"database/sql"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func anyValue(r *rand.Rand) any {
	return []any{
		r.IntN(9), r.IntN(9), r.Int64N(9), "a?", true, nil, []int{1, 2}, []int{}, new(3), sql.NullString{},
		gorm.Expr("1 + ?", 2), make([]int64, r.IntN(3)), []string{"a", strconv.Itoa(r.IntN(9))}, []uint{r.UintN(9)},
	}[r.IntN(14)]
}

// step adds something to a query. Most steps keep it simple, so that forms repeat.
func step(r *rand.Rand, db *gorm.DB) *gorm.DB {
	steps := []func() *gorm.DB{
		func() *gorm.DB { return db.Where(r.IntN(9)) },
		func() *gorm.DB { return db.Where(make([]int, r.IntN(3))) },
		func() *gorm.DB { return db.Where("name = ?", anyValue(r)) },
		func() *gorm.DB { return db.Where("name", anyValue(r)) },
		func() *gorm.DB { return db.Where("name IN (?) OR id = ?", anyValue(r), r.IntN(9)) },
		func() *gorm.DB { return db.Where("id IN ? AND name IN ?", anyValue(r), anyValue(r), anyValue(r)) },
		func() *gorm.DB { return db.Where("id IN ?", anyValue(r)) },
		func() *gorm.DB { return db.Where("id = ? AND ?", r.IntN(9)) },
		func() *gorm.DB { return db.Where(map[string]any{"id": r.IntN(9), "name": anyValue(r)}) },
		func() *gorm.DB { return db.Limit(r.IntN(3) - 1) },
		func() *gorm.DB { return db.Offset(r.IntN(2)) },
		func() *gorm.DB { return db.Order([]string{"name", "id desc"}[r.IntN(2)]) },
		func() *gorm.DB { return db.Unscoped() },
		func() *gorm.DB { return db.Session(&gorm.Session{QueryFields: true}) },
		func() *gorm.DB { return db.Model(&m.Account{}) },
		func() *gorm.DB {
			return []func() *gorm.DB{
				func() *gorm.DB { return db.Or("id = ?", r.IntN(9)) },
				func() *gorm.DB { return db.Select("id") },
				func() *gorm.DB { return db.Table("others") },
				func() *gorm.DB { return db.Group("name") },
				func() *gorm.DB { return db.Clauses(clause.Locking{Strength: "UPDATE"}) },
			}[r.IntN(5)]()
		},
	}
	return steps[r.IntN(len(steps))]()
}

func query(r *rand.Rand, db *gorm.DB) *gorm.Statement {
	for range r.IntN(3) {
		db = step(r, db)
	}
	dest := []any{
		&m.Account{}, &m.Tag{}, &m.Tag{ID: r.Int64N(3)}, &[]m.Tag{}, &[]*m.Account{}, &[]struct{ Name string }{},
	}[r.IntN(6)]
	return []func(any, ...any) *gorm.DB{db.First, db.Last, db.Find}[r.IntN(3)](dest).Statement
}

func TestARememberedStatementEqualsABuiltOne(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		plain, ours := d.Open(t, &gorm.Config{DryRun: true}), d.Open(t, &gorm.Config{DryRun: true})
		built := 0
		builder := gormx.BuildCache[string]{Remember: true, Lookup: func(_ *gorm.Statement, sql string) string {
			built++
			return sql
		}}
		require.NoError(t, ours.Callback().Query().Replace("gorm:query", func(db *gorm.DB) {
			if db.Error == nil {
				text := builder.Build(db)
				require.Equal(t, db.Statement.SQL.String(), text)
			}
		}))
		const queries = 5000
		for seed := range uint64(queries) {
			want, got := query(rand.New(rand.NewPCG(seed, 0)), plain), query(rand.New(rand.NewPCG(seed, 0)), ours)
			require.Equal(t, want.SQL.String(), got.SQL.String(), "seed %d", seed)
			require.Equal(t, want.Vars, got.Vars, "seed %d", seed)
			require.Equal(t, want.Clauses["SELECT"], got.Clauses["SELECT"], "seed %d", seed)
			require.Len(t, got.Clauses, len(want.Clauses), "seed %d", seed)
		}
		require.Less(t, built, queries*2/3)
	})
}
