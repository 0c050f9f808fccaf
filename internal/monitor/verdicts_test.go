package monitor

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/reason"
)

const bump = "UPDATE t SET n = n + ? WHERE id = ?"

func local(table string) string { return table + ".Local()" }

func reads(t *testing.T, m *Monitor, kind Kind, n int) {
	for range n {
		m.Report(t.Context(), Event{Kind: kind, Table: "t"})
	}
}

func bypasses(m *Monitor, shape, declaration string, n int) {
	for range n {
		m.Advise(shape, m.Tally("t"), reason.NoIndex, func() string { return declaration })
	}
}

func TestANetLossIsLoggedOnceAndOnlyOnEnoughEvidence(t *testing.T) {
	for hitsPerWrite, isLoss := range map[int]bool{1: true, 4: false} {
		m := New(nil)
		var logged []string
		m.LogTo(func(message string) { logged = append(logged, message) })
		for i := range 2 * writesForVerdict {
			require.Equal(t, isLoss && i >= writesForVerdict, len(logged) == 1)
			reads(t, m, Hit, hitsPerWrite)
			m.Wrote(t.Context(), Write{Table: "t", Shape: bump, Statements: 1, StoreCalls: 2})
		}
		if !isLoss {
			require.Empty(t, m.Advice(local))
			continue
		}
		require.Contains(t, logged[0], "caching t is a net loss: it has saved 500 queries, and added 500 statements")
		require.Contains(t, logged[0], bump)
		advice := m.Advice(local)[0]
		require.Equal(t, "net loss", Label(advice.Reason))
		require.Equal(t, []int64{1000, 1000, 2000}, []int64{advice.Saved, advice.AddedStatements, advice.StoreCalls})
	}
}

func TestMissesArePutDownToTheWriteBeforeThem(t *testing.T) {
	m := New(nil)
	reads(t, m, Miss, 5)
	for i := range 100 {
		m.Wrote(t.Context(), Write{Table: "t", Shape: fmt.Sprint("INSERT ", i)})
		m.Wrote(t.Context(), Write{Table: "t", Shape: bump, Statements: 1})
		reads(t, m, Miss, 2)
	}
	writes := m.Counts()["t"].Writes
	require.Len(t, writes, writeShapesFollowed)
	require.Equal(t, WriteCounts{Query: bump, Count: 100, Misses: 200, AddedStatements: 100}, writes[0])
	advice := m.Advice(local)
	require.Len(t, advice, 1)
	require.Equal(t, "causes misses: about 200 of the table's 205 reads missed after this write", advice[0].Reason)

	reads(t, m, Miss, 1000)
	require.Less(t, m.Counts()["t"].Writes[0].Misses, int64(210), "cold values are not the write's doing")
}

func TestLocalIsSuggestedOnlyForNearCopiesOfARarelyWrittenTable(t *testing.T) {
	m := New(nil)
	reads(t, m, Hit, 200)
	for range 10 {
		m.Wrote(t.Context(), Write{Table: "t"})
	}
	require.Empty(t, m.Advice(local))
	m.OfferNearCopies()
	require.Equal(t, "t.Local()", m.Advice(local)[0].Declaration)
	require.Empty(t, m.Advice(func(string) string { return "" }))
	m.Wrote(t.Context(), Write{Table: "t"})
	require.Empty(t, m.Advice(local))
}

func TestNothingIsSuggestedForATableThatIsOftenWritten(t *testing.T) {
	for declaration, writes := range map[string]int{"t.WholeTable()": 5, `t.HasKasketOn("a")`: writesForVerdict} {
		m := New(nil)
		bypasses(m, "SELECT * FROM t", declaration, 40)
		require.Equal(t, declaration, m.Advice(local)[0].Declaration)
		for range writes {
			m.Wrote(t.Context(), Write{Table: "t", Uncached: true})
		}
		require.Empty(t, m.Advice(local)[0].Declaration)
		require.Empty(t, m.Counts(), "such writes give no event")
	}
}

func TestQueriesSeenOnceOrOnlyAtTheStartAreLeftOut(t *testing.T) {
	m := New(nil)
	bypasses(m, "once", "", 1)
	bypasses(m, "at the start", "", 5)
	bypasses(m, "always", "", 2)
	require.Len(t, m.Advice(local), 2)
	m.advisor.started = m.advisor.started.Add(-time.Minute)
	bypasses(m, "always", "", 1)
	advice := m.Advice(local)
	require.Len(t, advice, 1)
	require.Equal(t, "always", advice[0].Query)
}
