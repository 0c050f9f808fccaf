package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// traffic returns a repeatable mix with 4% writes. Recent tickets get the most attention.
func traffic(requests int) (calls []call) {
	random := rand.New(rand.NewPCG(1, 2))
	age := rand.NewZipf(random, 1.2, 4, ticketsPerTenant-1)
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	for i := range requests {
		tenant := random.IntN(len(subdomains))
		ticket := fmt.Sprint("/tickets/", (tenant+1)*ticketsPerTenant-int(age.Uint64()))
		c := call{tenant: subdomains[tenant], user: pick(userNames), method: http.MethodGet}
		switch n := random.IntN(1000); {
		case n < 520:
			c.path = ticket
		case n < 750:
			c.path = "/tickets"
		case n < 790:
			c.path = "/tickets?state=solved"
		case n < 890:
			c.path = "/dashboard"
		case n < 910:
			c.path = "/plans"
		case n < 940:
			c.path = "/search?q=" + pick(topics)
		case n < 960: // often another tenant's, or a new one, or none
			c.path = fmt.Sprint("/tickets/", random.IntN(4*ticketsPerTenant))
		case n < 982:
			c.path, c.form = ticket+"/comments", fmt.Sprint("body=Update+", i)
		case n < 988:
			c.path, c.form = ticket+"/tags", "name="+pick(append([]string{"urgent", "vip"}, topics...))
		case n < 994:
			c.path, c.form = ticket+"/solve", "solve"
		default:
			c.path, c.form = "/tickets", fmt.Sprint("body=Help&subject=Question+", i)
		}
		if c.form != "" {
			c.method = http.MethodPost
		}
		calls = append(calls, c)
	}
	return calls
}

// counted is the service on a seeded database of its own, with its statements counted at the driver.
type counted struct {
	client
	app                 *apptest.App
	selects, statements atomic.Int64
}

var isSelect = regexp.MustCompile(`(?i)^\W*(SELECT|WITH|PRAGMA)`)

func newCounted(t *testing.T, kind string) *counted {
	noon := func() time.Time { return time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC) }
	c := &counted{app: apptest.Open(t, testenv.NewDatabase(t, kind), &gorm.Config{NowFunc: noon})}
	require.NoError(t, migrate(c.app.DB))
	require.NoError(t, seed(c.app.DB))
	c.app.Wire.Before(func(_ context.Context, sql string) error {
		// Whether the usage counter hits depends on the server.
		if isSelect.MatchString(sql) && !strings.Contains(sql, "usages") {
			c.selects.Add(1)
		}
		if sql != apptest.Committed {
			c.statements.Add(1)
		}
		return nil
	})
	return c
}

func (c *counted) serve(t *testing.T) {
	server := httptest.NewServer(routes(c.app.DB))
	t.Cleanup(server.Close)
	c.client = client{t: t, url: server.URL}
}

// The counts include the plugin's start-up, its cold cache and its own queries.
func TestSameResponsesWithATenthOfTheSelects(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{testenv.SQLite, testenv.Postgres} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			plain, cached := newCounted(t, kind), newCounted(t, kind)
			cache := newCache(kasket.Config{})
			require.NoError(t, cached.app.DB.Use(cache))
			defer cache.Close()
			plain.serve(t)
			cached.serve(t)

			statuses := map[int]int{}
			for i, call := range traffic(3000) {
				want := plain.do(call)
				require.Equal(t, want, cached.do(call), "request %d: %v", i, call)
				statuses[want.status]++
			}
			require.Greater(t, statuses[http.StatusOK], 2900)
			require.Zero(t, statuses[http.StatusInternalServerError])

			without, with := plain.selects.Load(), cached.selects.Load()
			t.Logf("SELECTs: %d without the plugin, %d with it (%.1f%% fewer); all statements: %d and %d",
				without, with, 100-100*float64(with)/float64(without),
				plain.statements.Load(), cached.statements.Load())
			require.LessOrEqual(t, with, without/10, "%v", cache.Advice())
		})
	}
}
