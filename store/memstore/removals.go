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

// tableNumber tells which table an entry is of. It is zero for any other item.
type tableNumber uint32

// removals counts the items that went without being deleted.
type removals struct {
	mu      sync.Mutex
	all     count
	numbers map[string]tableNumber
	tables  map[tableNumber]count
}

func newRemovals() *removals {
	return &removals{numbers: map[string]tableNumber{}, tables: map[tableNumber]count{}}
}

// tableOf takes apart an entry's key, which is "k1:{" table shard "}e...".
func (r *removals) tableOf(key string) tableNumber {
	_, rest, _ := strings.Cut(key, "{")
	tag, rest, _ := strings.Cut(rest, "}")
	if tag == "" || !strings.HasPrefix(rest, "e") {
		return 0
	}
	table := tag[:len(tag)-1]
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.numbers[table] == 0 {
		r.numbers[strings.Clone(table)] = tableNumber(len(r.numbers) + 1)
	}
	return r.numbers[table]
}

func (r *removals) add(table tableNumber, d count) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.add(d)
	if table != 0 {
		d.add(r.tables[table])
		r.tables[table] = d
	}
}

func (r *removals) ofAllKeys() (evictions, expirations int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.all.evictions, r.all.expirations
}

func (r *removals) ofTable(table string) (evictions, expirations int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.tables[r.numbers[table]]
	return c.evictions, c.expirations
}
