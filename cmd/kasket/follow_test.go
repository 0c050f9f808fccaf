package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// awaitHit returns once the post hits, with the right answer.
func awaitHit(a *apptest.App) {
	a.T.Helper()
	require.Eventually(a.T, func() bool {
		a.Events()
		got := post(a.DB).Value.(m.Post)
		return len(a.Events(kasket.EventHit)) > 0 && got.Views == post(a.Plain).Value.(m.Post).Views
	}, 40*time.Second, 20*time.Millisecond)
}

func TestFollow(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		storeURL := "redis://" + testenv.StartRedis(t).Addr
		shared, err := redisstore.Open(storeURL)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, shared.Close()) })
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Store: shared, Namespace: "app"})
		a.Must(a.DB.Create(&m.Post{ID: 1}))
		awaitHit(a)
		sh := shellAt(t, d)
		if d.Kind == testenv.SQLite {
			require.Contains(t, sh.exits(exitUsage, "follow", "--store", storeURL), "SQLite has no log")
			return
		}
		require.Contains(t, sh.exits(exitUsage, "follow"), "use --store")
		require.Regexp(t, `ADD TABLE ONLY "public"."posts";|GRANT REPLICATION SLAVE`, sh.ok("follow", "--setup"))

		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		var output strings.Builder
		wait := apptest.Go(func() int {
			args := []string{"follow", "--store", storeURL, "--namespace", "app"}
			return run(ctx, args, func(name string) string { return sh.env[name] }, &output, &output)
		})
		require.Eventually(t, func() bool { return strings.Contains(sh.ok("status", "--json"), `"followed": true`) },
			40*time.Second, 100*time.Millisecond)
		status, err := a.Cache.Status(t.Context())
		require.NoError(t, err)
		require.NotNil(t, status.Follower)
		awaitHit(a)
		a.Must(a.Plain.Exec("UPDATE posts SET views = 6"))
		awaitHit(a)
		require.Regexp(t, `The follower is .*:\d+, with a lag of`, sh.ok("status"))
		require.Contains(t, sh.exits(exitFailure, "follow", "--off"), "first stop it")
		interrupt()
		require.Equal(t, exitOK, wait(), output.String())
		require.Contains(t, output.String(), " leading\n")

		// No entry that was stored for an hour outlives the following.
		a.Must(a.Plain.Exec("UPDATE posts SET views = 7"))
		require.Contains(t, sh.ok("follow", "--off"), "Following is off")
		require.NotContains(t, sh.ok("status"), "follower")
		require.Eventually(t, func() bool {
			status, err := a.Cache.Status(t.Context())
			return err == nil && status.Follower == nil
		}, 10*time.Second, 20*time.Millisecond)
		require.NotEqualValues(t, 6, post(a.DB).Value.(m.Post).Views)
		if d.Kind == testenv.Postgres {
			var publications int
			a.Must(a.Plain.Raw("SELECT count(*) FROM pg_publication").Scan(&publications))
			require.Zero(t, publications)
		}
	})
}
