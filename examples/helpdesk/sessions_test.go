package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// clocked is the service with a clock that the test can put forward.
type clocked struct {
	client
	db    *gorm.DB
	cache *kasket.Cache
	ahead atomic.Int64
}

func onEachDatabase(t *testing.T, test func(*testing.T, *clocked)) {
	t.Parallel()
	for _, kind := range []string{testenv.SQLite, testenv.Postgres} {
		t.Run(kind, func(t *testing.T) {
			c := &clocked{cache: newCache(kasket.Config{})}
			now := func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }
			c.db = apptest.Open(t, testenv.NewDatabase(t, kind), &gorm.Config{NowFunc: now}).DB
			require.NoError(t, migrate(c.db))
			require.NoError(t, seed(c.db))
			require.NoError(t, c.db.Use(c.cache))
			defer c.cache.Close()
			server := httptest.NewServer(routes(c.db))
			defer server.Close()
			c.client = client{t: t, url: server.URL}
			test(t, c)
		})
	}
}

// signIn returns a client with a new session of Ada's.
func (c client) signIn(lifetime string) client {
	var session Session
	require.NoError(c.t, json.Unmarshal([]byte(c.post("/sessions", "lifetime="+lifetime)), &session))
	c.token = session.Token
	return c
}

func (c client) status(tenant string) int {
	return c.do(call{tenant, "Ada", http.MethodGet, "/plans", ""}).status
}

func TestASessionEndsWhenItExpiresOrIsClosed(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, c *clocked) {
		brief, long := c.signIn("1h"), c.signIn("72h")
		for range 3 {
			require.Equal(t, http.StatusOK, brief.status("acme"))
			require.Equal(t, http.StatusOK, long.status("acme"))
		}
		require.Equal(t, http.StatusUnauthorized, long.status("globex"))

		c.ahead.Store(int64(61 * time.Minute))
		require.Equal(t, http.StatusUnauthorized, brief.status("acme"))
		require.Equal(t, http.StatusOK, long.status("acme"))
		long.ok(http.MethodDelete, "/sessions/current", "")
		require.Equal(t, http.StatusUnauthorized, long.status("acme"))
		require.Equal(t, http.StatusOK, c.status("acme"), "the seeded session does not expire")
	})
}

func TestASessionHitsThoughTheTimeNeverRepeats(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, c *clocked) {
		caller := c.client
		if c.db.Name() != "sqlite" { // where times are text, and only the database compares them
			caller = c.signIn("1h")
		}
		for range 100 {
			caller.get("/plans")
		}
		require.Greater(t, c.cache.Stats()["sessions"].Hits.Count, int64(90))
	})
}

func TestEachRequestIsCountedUntilThePlanAllowsNoMore(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, c *clocked) {
		require.NoError(t, c.db.Model(&Plan{}).Where("name = ?", "Enterprise").Update("max_requests", 5).Error)
		for used := 1; used <= 5; used++ {
			require.JSONEq(t, fmt.Sprintf(`{"used":%d}`, used), c.get("/usage"))
		}
		require.Equal(t, http.StatusTooManyRequests, c.status("acme"))
		require.Equal(t, http.StatusOK, c.status("globex"))
	})
}
