package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// These models have no kasket tag, and no constraint that would make the database index a foreign key.
type (
	team struct {
		ID      int64
		Handle  string   `gorm:"size:20;uniqueIndex"`
		Crest   *crest   `gorm:"constraint:-"`
		Players []player `gorm:"constraint:-"`
		Photos  []photo  `gorm:"polymorphic:Owner"`
	}
	crest struct {
		ID     int64
		TeamID int64
	}
	player struct {
		ID       int64
		TeamID   int64
		CoachID  int64
		Coach    *coach  `gorm:"constraint:-"`
		Injured  bool    `gorm:"index;index:form"`
		Status   int64   `gorm:"index:form"`
		Name     string  `gorm:"size:20"`
		Password string  `gorm:"size:20;index"`
		Skills   []skill `gorm:"many2many:player_skills;constraint:-"`
	}
	coach struct{ ID int64 }
	skill struct{ ID int64 }
	photo struct {
		ID        int64
		OwnerID   int64
		OwnerType string `gorm:"size:20"`
	}
	memo struct {
		ID     int64
		Secret bool
	}
)

func (m *memo) KasketCacheable() bool { return !m.Secret }

var league = []any{&team{}, &crest{}, &coach{}, &skill{}, &player{}, &photo{}, &memo{}}

func newLeague(t *testing.T, d database, declarations ...any) *app {
	a := apptest.Open(t, d, nil).Migrate(league...)
	a.Must(a.Plain.Create(&team{Handle: "reds", Crest: &crest{}, Photos: []photo{{}}, Players: []player{
		{Name: "Ann", Coach: &coach{ID: 1}, Skills: []skill{{ID: 1}, {ID: 2}}}, {Name: "Bo", CoachID: 1},
	}}))
	a.Must(a.Plain.Create(&[]memo{{ID: 1}, {ID: 2, Secret: true}}))
	return a.Use(kasket.Config{}, declarations...)
}

var wholeTeam = apptest.Into(func(db *gorm.DB, dest *team) *gorm.DB {
	return db.Preload("Crest").Preload("Photos").Preload("Players.Coach").Preload("Players.Skills").
		First(dest, "handle = ?", "reds")
})

func rowsOf(table, condition string, args ...any) read {
	return apptest.Into(func(db *gorm.DB, dest *[]map[string]any) *gorm.DB {
		return db.Table(table).Where(condition, args...).Order("1, 2").Find(dest)
	})
}

func TestAssociationsAreIndexesOfListedModelsAndOfAllTables(t *testing.T) {
	for name, declarations := range map[string][]any{"listed": league, "all": {kasket.AllTables()}} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, d database) {
				a := newLeague(t, d, declarations...)
				reads := []read{
					wholeTeam, apptest.Find[player]("coach_id = ?", 1), rowsOf("player_skills", "skill_id = ?", 2),
				}
				a.Warm(reads...)
				a.Bypass("no index", apptest.Find[player]("name = ?", "Ann"))

				a.Must(a.DB.Create(&player{TeamID: 1, CoachID: 1, Skills: []skill{{ID: 2}}}))
				a.Must(a.DB.Create(&photo{OwnerID: 1, OwnerType: "teams"}))
				a.Must(a.DB.Exec("DELETE FROM player_skills WHERE skill_id = 1"))
				a.Must(a.DB.Model(&crest{ID: 1}).Update("team_id", 2))
				a.Warm(reads...)
				require.Empty(t, a.Warnings())
			})
		})
	}
}

func TestAnAssociationDoesNotCacheItsOtherModel(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newLeague(t, d, &player{})
		a.Warm(rowsOf("player_skills", "player_id = ?", 1))
		a.Bypass("not declared", apptest.First[skill](1), apptest.First[coach](1))
	}, testenv.SQLite)
}

func TestTheDatabasesIndexesAndTheirLeadingColumnsAreIndexes(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil)
		for _, statement := range []string{
			"CREATE TABLE laps (id bigint PRIMARY KEY, a bigint, b bigint, c bigint, d bigint, pace float)",
			"CREATE INDEX laps_ab ON laps (a, b)", "CREATE UNIQUE INDEX laps_c ON laps (c, pace, d)",
			"INSERT INTO laps VALUES (1, 1, 1, 1, 1, 1.5)",
		} {
			a.Must(a.Plain.Exec(statement))
		}
		a.Use(kasket.Config{}, kasket.Table("laps"))
		reads := []read{rowsOf("laps", "a = 1"), rowsOf("laps", "b = 1 AND a = 1"), rowsOf("laps", "c = 1")}
		a.Warm(reads...)
		a.Bypass("no index", rowsOf("laps", "b = 1"), rowsOf("laps", "d = 1"), rowsOf("laps", "pace = 1.5"))

		a.Must(a.DB.Exec("CREATE INDEX laps_d ON laps (d)"))
		a.Hit(reads...)
		a.Warm(rowsOf("laps", "d = 1"))
		a.Must(a.DB.Exec("UPDATE laps SET a = 2, c = 2, d = 2 WHERE id = 1"))
		a.Warm(append(reads, rowsOf("laps", "d = 1"))...)
	})
}

func TestAnIndexInAGormTagNeedsNoneInTheDatabase(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newLeague(t, d, &team{})
		require.NoError(t, a.DB.Migrator().DropIndex(&team{}, "Handle"))
		a.Warm(apptest.First[team]("handle = ?", "reds"))
	}, testenv.SQLite)
}

func TestAnImpliedIndexDoesNotWidenColumns(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newLeague(t, d, &team{}, kasket.Model(&player{}).Columns("name", "team_id"))
		names := func(condition string, arg any) read {
			return apptest.Into(func(db *gorm.DB, dest *[]string) *gorm.DB {
				return db.Model(&player{}).Where(condition, arg).Order("id").Pluck("name", dest)
			})
		}
		a.Warm(names("team_id = ?", 1))
		a.Bypass("outside Columns", names("password = ?", "guess"), names("coach_id = ?", 1))
	}, testenv.SQLite)
}

func TestABroadIndexLosesToANarrowOne(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newLeague(t, d, league...)
		for condition, index := range map[string]string{
			"injured = ? AND team_id = 1":                "team_id",
			"injured = ? AND status = 0 AND team_id = 1": "team_id",
			"injured = ? AND status = 0":                 "injured",
		} {
			require.Equal(t, index, a.Same(apptest.Find[player](condition, false))[0].Index, condition)
		}
	})
}

func TestAllTablesLeavesOutItsExceptionsAndTheServersTables(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newLeague(t, d, kasket.AllTables().Except(&photo{}, "Crests").Except("player_skills"),
			kasket.Model(&player{}).HasKasketOn("name"))
		a.Warm(apptest.First[team](1), rowsOf("players", "name = ?", "Ann"))
		a.Bypass("not declared", apptest.First[photo](1), rowsOf("photos", "id = 1"), apptest.First[crest](1),
			rowsOf("player_skills", "player_id = 1"))

		servers := map[string]read{
			testenv.SQLite:   rowsOf("sqlite_master", "name = 'none'"),
			testenv.Postgres: rowsOf("pg_catalog.pg_class", "relname = 'none'"),
			testenv.MySQL:    rowsOf("information_schema.schemata", "schema_name = 'none'"),
			testenv.MariaDB:  rowsOf("information_schema.schemata", "schema_name = 'none'"),
		}
		for _, r := range []read{servers[d.Kind], rowsOf("kasket_control", "name = 'none'")} {
			require.Equal(t, "not declared", a.Same(r)[0].Label())
		}
	})
}

func TestAllTablesRespectsAVetoOnceItHasMetTheModel(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newLeague(t, d, kasket.AllTables())
		a.Warm(apptest.First[memo](1))
		a.Bypass("vetoed", apptest.First[memo](2), rowsOf("memos", "id = ?", 2))
	}, testenv.SQLite, testenv.Postgres)
}

func TestMistakesAboutAllTablesAreErrors(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		all := kasket.AllTables
		for want, declarations := range map[string][]any{
			"AllTables(): Except: a model is nil":          {all().Except(nil)},
			"or a name is empty":                           {all().Except(" ")},
			"a []string is neither a struct":               {all().Except([]string{"a"})},
			"not a Declaration":                            {all().Except(kasket.Table("a"))},
			"AllTables(): it takes only Except":            {all().HasKasketOn("id")},
			"add a kasket.Model or kasket.Table beside it": {all().ExpiresIn(time.Second)},
			`Table("a"): only AllTables takes Except`:      {kasket.Table("a").Except("b")},
			"the table is also in AllTables().Except":      {&team{}, all().Except("teams")},
		} {
			require.ErrorContains(t, d.Open(t, nil).Use(kasket.Plugin(kasket.Config{}, declarations...)), want)
		}
	}, testenv.SQLite)
}
