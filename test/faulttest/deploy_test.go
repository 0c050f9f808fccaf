package faulttest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestARollingDeployServesNothingStale(t *testing.T) {
	each(t, []string{testenv.Postgres, testenv.MariaDB}, func(t *testing.T, kind string) {
		f, _ := onRedis(t, kind)
		old := f.launch(1).members[0]
		join := func(build string) func() {
			return func() { f.setWriting(true, f.start(func(s *spec) { s.Build = build })) }
		}
		f.suffer("a worker that declares nothing joins", join(bareBuild), nothing)
		f.suffer("a new build joins", join(newBuild), nothing)
		f.run(faultTime)
		f.suffer("the old build leaves", func() { f.retire(old) }, nothing)
		f.finish()
	})
}

func TestBuildsInvalidateEachOtherWithoutRevoking(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			old, bare := s.join(), s.joinWith(kasket.Config{})
			next := s.joinWith(kasket.Config{}, kasket.Model(&LabelledItem{}).HasKasketOn("label", "shelf"))
			labelled := apptest.Find[LabelledItem]("label = ? AND shelf = ?", "new", 0)
			old.Same(shelf(0))
			s.settle(labelled, next)
			s.settle(shelf(0), old)
			before := old.row()
			for _, writer := range []*process{old, next, bare} {
				next.Warm(apptest.First[LabelledItem](1))
				writer.bump(1)
				old.Miss(shelf(0))
				old.Warm(item(1))
				next.Miss(labelled)
				next.Warm(apptest.First[LabelledItem](1))
			}
			require.Equal(s, before, old.row())
		})
	})
}

func TestDroppingAColumnThatAnOldBuildListedFailsNoWrite(t *testing.T) {
	t.Parallel()
	for name, drop := range map[string]func(*process){
		"through the plugin": func(p *process) { p.Must(p.DB.Exec(dropLabel)) },
		"by another tool":    func(p *process) { p.Must(p.Plain.Exec(dropLabel)) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, servers, func(t *testing.T, kind string) {
				playOn(t, kind, func(s *scene) {
					old := s.joinWith(kasket.Config{}, kasket.Model(&LabelledItem{}).HasKasketOn("label"))
					old.Warm(apptest.Find[LabelledItem]("label = ?", "new"))
					require.NoError(s, old.Cache.Close())
					p := s.join()
					s.settle(shelf(0), p)
					p.bump(1)
					require.Contains(s, p.row().Indexes, "label")

					drop(p)
					p.Plain = s.database.Open(s, nil) // PostgreSQL would refuse its prepared statements
					for id := int64(1); id <= 3; id++ {
						p.bump(id)
						p.Must(p.DB.Create(&Item{ID: 100 + id}))
						p.Must(p.DB.Delete(&Item{ID: 4 + id}))
						require.Len(s, shelf(0)(p.DB).Value, groupSize+int(id))
						time.Sleep(2 * time.Second)
					}
					s.settle(shelf(0), p)
				})
			})
		})
	}
}

const dropLabel = "ALTER TABLE items DROP COLUMN label"
