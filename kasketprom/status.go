package kasketprom

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kasket-go/kasket"
)

// statusTimeout is well within the ten seconds that Prometheus gives a scrape by default.
const statusTimeout = 2 * time.Second

// statusMetrics mirrors [kasket.Status].
type statusMetrics struct {
	up, paused, alone, tableState, wholeTableState                  metric
	nodeUp, nodeBytes, nodeMaxBytes, nodeEvictions, nodeExpirations metric
	followerLag, followerBehind, followerLeading, tableFollowed     metric
}

func newStatusMetrics(ds *descriptions) statusMetrics {
	return statusMetrics{
		up:         ds.gauge("status_up", "Whether this scrape could read the control table."),
		paused:     ds.gauge("paused", "Whether caching is paused in every process."),
		alone:      ds.gauge("alone", "Whether no other process uses kasket on the database."),
		tableState: ds.gauge("table_state", "1 for the state that a table is in.", "table", "state"),
		wholeTableState: ds.gauge("whole_table_state",
			"1 for the state that the loading of a whole table is in.", "table", "state"),
		nodeUp:          ds.gauge("node_up", "Whether a node of the store answered.", "node"),
		nodeBytes:       ds.gauge("node_bytes", "Memory that a node uses.", "node"),
		nodeMaxBytes:    ds.gauge("node_max_bytes", "Memory that a node may use, or 0 if it tells no limit.", "node"),
		nodeEvictions:   ds.counter("node_evictions", "Number of keys that a node dropped to make room.", "node"),
		nodeExpirations: ds.counter("node_expirations", "Number of keys that outlived their TTL on a node.", "node"),

		followerLag:     ds.gauge("follower_lag_seconds", "How far the follower is known to be behind at most."),
		followerBehind:  ds.gauge("follower_behind", "Whether nothing is cached for want of a follower that keeps up."),
		followerLeading: ds.gauge("follower_leading", "Whether this process reads the database's log of changes."),
		tableFollowed:   ds.gauge("table_followed", "Whether the follower sees all changes of a table.", "table"),
	}
}

func (m *statusMetrics) collect(out chan<- prometheus.Metric, cache *kasket.Cache) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	status, err := cache.Status(ctx)

	nodes := names{}
	for _, node := range status.Nodes {
		if nodes.has(node.Address) {
			continue
		}
		nodes.add(node.Address)
		out <- m.nodeUp.at(flag(node.Err == nil), node.Address)
		if node.Err != nil {
			continue // zeros would look like a restart
		}
		out <- m.nodeBytes.at(float64(node.Bytes), node.Address)
		out <- m.nodeMaxBytes.at(float64(node.MaxBytes), node.Address)
		out <- m.nodeEvictions.at(float64(node.Evictions), node.Address)
		out <- m.nodeExpirations.at(float64(node.Expirations), node.Address)
	}

	out <- m.up.at(flag(err == nil))
	if err != nil {
		return
	}
	out <- m.paused.at(flag(status.Paused))
	out <- m.alone.at(flag(status.Alone))
	if f := status.Follower; f != nil {
		out <- m.followerLag.at(f.Lag.Seconds())
		out <- m.followerBehind.at(flag(f.Behind))
		out <- m.followerLeading.at(flag(f.Leading))
	}
	tables := names{}
	for _, table := range status.Tables {
		if tables.has(table.Name) {
			continue
		}
		tables.add(table.Name)
		out <- m.tableState.at(1, table.Name, table.State)
		if status.Follower != nil {
			out <- m.tableFollowed.at(flag(table.Followed), table.Name)
		}
		if table.Whole != "" {
			out <- m.wholeTableState.at(1, table.Name, table.Whole)
		}
	}
}

// names finds repeats, such as one table in two databases. A repeated series would fail the whole scrape.
type names map[string]bool

func (n names) has(name string) bool { return n[label(name)] }
func (n names) add(name string)      { n[label(name)] = true }

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
