package memstore

import (
	"strings"
	"sync"
)

type count struct{ evictions, expirations int64 }

func (c *count) add(d count) {
	c.evictions += d.evictions
	c.expirations += d.expirations
}

// removals counts the keys that went without being deleted.
type removals struct {
	mu     sync.Mutex
	all    count
	tables map[string]*count
}

func (r *removals) add(key string, d count) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.add(d)
	table, ok := tableOfEntry(key)
	if !ok {
		return
	}
	if r.tables == nil {
		r.tables = make(map[string]*count)
	}
	c := r.tables[table]
	if c == nil {
		c = new(count)
		r.tables[strings.Clone(table)] = c
	}
	c.add(d)
}

func (r *removals) ofAllKeys() (evictions, expirations int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.all.evictions, r.all.expirations
}

func (r *removals) ofTable(table string) (evictions, expirations int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.tables[table]; c != nil {
		return c.evictions, c.expirations
	}
	return 0, 0
}

// tableOfEntry takes apart an entry's key, which is "k1:{" table shard "}e...".
func tableOfEntry(key string) (table string, ok bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, rest, _ := strings.Cut(rest, "}")
	if tag == "" || !strings.HasPrefix(rest, "e") {
		return "", false
	}
	return tag[:len(tag)-1], true
}
