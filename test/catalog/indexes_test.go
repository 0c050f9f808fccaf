package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestAnOrdinaryIndexIsNoticedAndExpiresNothing(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run("CREATE TABLE posts (id bigint PRIMARY KEY, a bigint, b bigint, c bigint UNIQUE)",
			cascading("comments", "posts")).load()
		before := s.table("posts")
		require.Empty(t, before.OrdinaryIndexes)

		require.Empty(t, s.run("CREATE INDEX ba ON posts (b, a)").reload())
		require.Equal(t, [][]string{{"b", "a"}}, s.table("posts").OrdinaryIndexes)
		require.Equal(t, before.Signature, s.table("posts").Signature)
		require.Len(t, s.table("posts").UniqueKeys, 1)
		require.Equal(t, list("comments"), s.reaches("DELETE FROM posts"))
		s.requireUnchanged()

		drop := "DROP INDEX ba"
		if s.server == sqltext.MySQL {
			drop += " ON posts"
		}
		require.Empty(t, s.run(drop).reload())
		require.Empty(t, s.table("posts").OrdinaryIndexes)
	})
}

func TestPartialAndExpressionIndexesAreOrdinary(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, "CREATE UNIQUE INDEX partial ON posts (n) WHERE n > 0",
			"CREATE INDEX computed ON posts (n, (id + 1))").load()
		require.ElementsMatch(t, [][]string{{"n"}, {"n", ""}}, s.table("posts").OrdinaryIndexes)
		require.Empty(t, s.table("posts").UniqueKeys)
	}, testenv.SQLite, testenv.Postgres)
}
