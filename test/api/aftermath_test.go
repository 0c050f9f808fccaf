package api_test

import (
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// These tests check what a statement leaves behind for the next.

func TestTransactionWordsInTheBodyOfARoutineBeginNothing(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1))
		run(a, `CREATE PROCEDURE pay(n INT) BEGIN
			DECLARE left_over INT;
			START TRANSACTION;
			UPDATE posts SET views = views - n WHERE id = 1;
			IF n > 0 THEN COMMIT; END IF;
		END`, `CREATE TRIGGER stamp BEFORE INSERT ON posts FOR EACH ROW BEGIN
			DECLARE n INT;
			BEGIN DECLARE CONTINUE HANDLER FOR NOT FOUND SET n = 0; SET n = 1; END;
			SET NEW.views = n;
		END`)
		hitsSoon(a, post(1))
	}, testenv.MariaDB, testenv.MySQL)
}

type unsendable struct{}

func (unsendable) Value() (driver.Value, error) { return nil, errors.New("invalid state") }

func TestATableHitsAgainAfterARefusedWrite(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
		a.Must(a.Plain.Exec("ALTER TABLE posts ADD CHECK (views >= 0)"))
		a.Use(kasket.Config{})
		for _, views := range []any{unsendable{}, -1} {
			require.Error(t, a.DB.Exec("UPDATE posts SET views = ?", views).Error)
			hitsSoon(a, post(1))
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAWriteOnAConnectionRollsBackWithItsOpenTransaction(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1))
		for _, db := range []*gorm.DB{a.Plain, a.DB} {
			require.NoError(t, db.Connection(func(c *gorm.DB) error {
				c = c.Session(&gorm.Session{NewDB: true})
				defer c.Begin().Rollback()
				return c.Exec("UPDATE posts SET title = 'undone'").Error
			}))
			require.Equal(t, "Post 1", titleOf(t, db, 1))
		}
	}, testenv.Postgres)
}

func TestWhatATemporaryTriggerWritesIsSeen(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Pool.SetMaxOpenConns(1)
		run(a, "CREATE TABLE likes (id integer)",
			"CREATE TEMP TRIGGER liked AFTER INSERT ON likes BEGIN UPDATE posts SET title = 'liked'; END")
		hitsSoon(a, post(1))
		run(a, "INSERT INTO likes VALUES (1)")
		require.Equal(t, "liked", titleOf(t, a.DB, 1))
	}, testenv.SQLite)
}

func TestWhatAFunctionThatAnotherToolHasJustMadeWritesIsSeen(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1))
		a.Must(a.Plain.Exec("CREATE FUNCTION edit() RETURNS void LANGUAGE sql AS $$ UPDATE posts SET title = 'new' $$"))
		run(a, "SELECT edit()")
		require.Equal(t, "new", titleOf(t, a.DB, 1))
	}, testenv.Postgres)
}
