package main

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

// total sums the series on /metrics whose names and labels start with a pattern.
// It leaves out the usage counter, which each request changes.
func (c client) total(pattern string) (sum float64) {
	series := regexp.MustCompile(`(?m)^gorm_kasket_` + pattern + `.* (\S+)$`)
	for _, match := range series.FindAllStringSubmatch(c.get("/metrics"), -1) {
		if strings.Contains(match[0], `table="usages"`) {
			continue
		}
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(c.t, err)
		sum += value
	}
	return sum
}

// hits reports whether pages are served from the cache alone.
func (c client) hits(paths ...string) bool {
	const toDatabase = "(?:misses|bypasses)_total"
	hits, others := c.total("hits_total"), c.total(toDatabase)
	for _, path := range paths {
		c.get(path)
	}
	return c.total("hits_total") > hits && c.total(toDatabase) == others
}

func TestItRunsWithNoSetUp(t *testing.T) {
	t.Parallel()
	c := start(t, "", "")
	require.Contains(t, c.get("/tickets/1"), `"tags":[{"name":"billing"}]`)
	require.Contains(t, c.get("/dashboard"), `"open":27,"solved":13`)
	require.True(t, c.hits("/tickets/1", "/dashboard"))
	require.Positive(t, c.total(regexp.QuoteMeta(`hits_total{table="`+kasket.Computed)))

	c.get("/search?q=billing")
	require.True(t, c.hits("/search?q=billing"))
	require.NotContains(t, c.get("/debug/kasket"), "no index")

	for call, status := range map[call]int{
		{"nobody", "Ada", "GET", "/tickets", ""}:             http.StatusNotFound,
		{"globex", "Ada", "GET", "/tickets/1", ""}:           http.StatusNotFound,
		{"acme", "Ada", "GET", "/tickets/first", ""}:         http.StatusNotFound,
		{"acme", "Zed", "GET", "/tickets/1", ""}:             http.StatusUnauthorized,
		{"acme", "Ada", "POST", "/sessions", "lifetime=-1h"}: http.StatusBadRequest,
		{"acme", "Ada", "POST", "/tickets/1/comments", ""}:   http.StatusBadRequest,
	} {
		require.Equal(t, status, c.do(call).status, call)
	}
}

func TestReplicasSeeEachOthersWritesAtOnce(t *testing.T) {
	t.Parallel()
	postgres := testenv.NewDatabase(t, testenv.Postgres).DSN
	redis := "redis://" + testenv.StartRedis(t).Addr
	replicas := []client{start(t, postgres, redis), start(t, postgres, redis)}
	pages := []string{"/tickets/1", "/tickets", "/dashboard"}

	// Several processes take about 12 seconds to agree on caching a table.
	began := time.Now()
	for _, c := range replicas {
		for !c.hits(pages...) {
			require.Less(t, time.Since(began), time.Minute, c.get("/debug/kasket"))
			time.Sleep(250 * time.Millisecond)
		}
	}
	t.Logf("both replicas hit after %v", time.Since(began).Round(time.Second))

	for i := range 10 {
		writer, reader := replicas[i%2], replicas[1-i%2]
		word := fmt.Sprint("word", i)
		writer.post("/tickets/1/comments", "body="+word)
		require.Contains(t, reader.get("/tickets/1"), `"body":"`+word)
		writer.post("/tickets", "subject="+word)
		require.Contains(t, reader.get("/tickets"), `"subject":"`+word)
		require.Contains(t, reader.get("/dashboard"), fmt.Sprintf(`"open":%d,`, 28+i))
		writer.post("/tickets/1/tags", "name="+word)
		require.Contains(t, reader.get("/tickets/1"), `"name":"`+word)
		require.Contains(t, reader.get("/dashboard"), `"`+word+`":1`)

		reader.get("/tickets")
		require.True(t, reader.hits(pages...), "round %d", i)
		require.True(t, writer.hits(pages...), "round %d: the other replica has filled the store", i)
	}
	replicas[0].post("/tickets/1/solve", "")
	require.Contains(t, replicas[1].get("/tickets/1"), `"state":"solved"`)
}
