package near

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// secondPool gives a process a source for the same database, with more in its DSN, and returns how to use that.
func (p *process) secondPool(t *testing.T, more string) func(*gorm.DB) *gorm.DB {
	other := p.Database
	other.DSN += more
	pool, _ := apptest.OpenWired(t, other)
	cfg := dbresolver.Config{Sources: []gorm.Dialector{other.DialectorOn(pool)}}
	require.NoError(t, p.DB.Use(dbresolver.Register(cfg, "second")))
	return func(db *gorm.DB) *gorm.DB {
		if db.Plugins["kasket"] == nil {
			return db
		}
		return db.Clauses(dbresolver.Use("second"))
	}
}

const otherPath = "&search_path=public,pg_catalog"

func TestDecodedRowsOfOnePoolAreFreshForAnother(t *testing.T) {
	t.Parallel()
	database := testenv.NewDatabase(t, testenv.Postgres)
	seed(t, database)
	p := joinRedis(t, database, "redis://"+testenv.StartRedis(t).Addr)
	second := p.secondPool(t, otherPath)
	through := func(db *gorm.DB) apptest.Answer { return item(1)(second(db)) }
	other := func(db *gorm.DB) apptest.Answer { return item(5)(second(db)) }
	for _, read := range []apptest.Read{other, item(1)} {
		for range 5 {
			p.await(read)
		}
	}
	require.NoError(t, bump(second(p.DB)))
	// Another row gives the second pool a new lease. The first pool is idle, so its log is not read.
	p.await(other)
	for range 3 {
		p.await(through)
	}
}
