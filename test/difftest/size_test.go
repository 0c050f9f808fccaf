package difftest_test

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Upload may be large.
type Upload struct {
	ID     int64
	Folder int64 `kasket:"index"`
	Body   []byte
}

func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// brief keeps a failure's message short.
func brief(db *gorm.DB, uploads []Upload) string {
	sum := sha256.New()
	for _, u := range uploads {
		fmt.Fprint(sum, u.ID, u.Folder)
		sum.Write(u.Body)
	}
	return fmt.Sprintf("%d rows, %x, error %.200v", db.RowsAffected, sum.Sum(nil), db.Error)
}

// The two servers stand for the two ways in which writes are followed. The test
// is not parallel, since it counts the allocations of the whole process.
func TestHugeInputsBehaveAsInPlainGORM(t *testing.T) {
	const megabyte = 1 << 20
	ids := make([]int, 100_000)
	literals := new(strings.Builder)
	for i := range ids {
		ids[i] = i + 1
		fmt.Fprint(literals, i+1, ",")
	}
	list := "id IN (" + literals.String() + "0)"
	body := make([]byte, 10*megabyte)
	find := func(conditions ...any) func(*gorm.DB) string {
		return func(db *gorm.DB) string {
			var uploads []Upload
			return brief(db.Order("id").Find(&uploads, conditions...), uploads)
		}
	}
	exec := func(sql string, args ...any) func(*gorm.DB) string {
		return func(db *gorm.DB) string { return brief(db.Exec(sql, args...), nil) }
	}
	rows := "INSERT INTO uploads (folder) VALUES (7)" + strings.Repeat(",(7)", 3000)
	// Each may allocate so many megabytes more than plain GORM.
	work := []struct {
		name      string
		run       func(*gorm.DB) string
		megabytes int
	}{
		{"more ids than the server takes", find(ids), 100},
		{"ids in the text", find(list), 100},
		{"long string", find("id = 1 AND 'a' <> '" + strings.Repeat("x", 3*megabyte) + "'"), 100},
		{"deep nesting", find(strings.Repeat("(", 50) + "id = 1" + strings.Repeat(")", 50)), 10},
		{"update by many ids", exec("UPDATE uploads SET folder = folder + 1 WHERE " + list), 150},
		{"large row written", exec("UPDATE uploads SET body = ? WHERE id = 1", body), 10},
		{"large row read", find(1), 100},
		{"large row read again", find(1), 100},
		{"many rows written", exec(rows), 30},
		{"many rows read", find("folder = ?", 7), 30},
		{"many rows deleted", exec("DELETE FROM uploads WHERE folder = 7"), 30},
	}
	for _, kind := range []string{testenv.Postgres, testenv.MySQL} {
		t.Run(kind, func(t *testing.T) {
			a := apptest.New(t, testenv.NewDatabase(t, kind), &Upload{})
			twin := testenv.NewDatabase(t, kind).Open(t, nil)
			require.NoError(t, twin.AutoMigrate(&Upload{}))
			a.Must(a.DB.Create(make([]Upload, 2)))
			a.Must(twin.Create(make([]Upload, 2)))
			for _, w := range work {
				var want, got string
				a.Warm(apptest.First[Upload](2), apptest.Find[Upload]("folder = ?", 8))
				extra := allocated(func() { got = w.run(a.DB) }) - allocated(func() { want = w.run(twin) })
				assert.Equal(t, want, got, w.name)
				assert.Less(t, extra/megabyte, w.megabytes, w.name)
			}
		})
	}
}
