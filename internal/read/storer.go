package read

import (
	"context"
	"database/sql/driver"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
)

// Storer makes the entry that a lookup by key would, out of the row that a write has returned.
type Storer struct {
	config    *Config
	table     *table
	line      string
	columns   []string
	question  guard.Digest
	suspended atomic.Bool
	// reads is the table's count of them at its last update, and unread counts the updates since that has changed.
	reads, unread atomic.Int64
}

// mostUnread is how many updates in a row store their rows while this process does not read the table.
const mostUnread = 16

// noteRead lets writers store the rows of a table that this process reads.
func (r *Reader) noteRead(t *table) {
	name := t.declared.Catalog.Name
	if last, known := r.storers.Load(name); known && last.(*Storer).table == t {
		return
	}
	if !t.hasKeys() || !t.members.holdsAll(t.key.Columns) || len(t.members.masked) > 0 {
		return
	}
	r.storers.Store(name, &Storer{
		config: r.config, table: t, line: control.Rows.Of(t.key.Name),
		columns: catalog.Names(t.members.stored), question: t.lookupDigest(t.key, ""),
	})
}

// StorerOf returns nil unless this process has read the table as it is now.
func (r *Reader) StorerOf(t *catalog.Table) *Storer {
	found, _ := r.storers.Load(t.Name)
	if s, ok := found.(*Storer); ok && s.table.declared.Catalog.Signature == t.Signature && !s.suspended.Load() {
		return s
	}
	return nil
}

// IsWorthwhile comes once for each update. A job that only writes should not pay for rows that nobody asks for.
func (s *Storer) IsWorthwhile() bool {
	reads := s.table.tally.Reads()
	if before := s.reads.Swap(reads); before != reads {
		s.unread.Store(0)
	}
	return s.unread.Add(1) <= mostUnread
}

// Suspend ends the storing of rows, until the table or its declaration changes.
func (s *Storer) Suspend() { s.suspended.Store(true) }

// Line returns the line that the entries depend on.
func (s *Storer) Line() string { return s.line }

// Columns returns those that an entry holds, in order.
func (s *Storer) Columns() []string { return s.columns }

// TokenTTL returns the life of an entry's tokens.
func (s *Storer) TokenTTL(grant *Grant) time.Duration {
	return s.config.Lifetimes.Token(0, s.table.ttl(grant))
}

// Row returns the entry of a row, given its key as the write spelled it, unless the row may not be stored.
func (s *Storer) Row(
	ctx context.Context, grant *Grant, key []driver.Value, values *rowset.Values,
) (row guard.Row, ok bool) {
	t := s.table
	result, err := rowset.Encode(values, t.declared.Layout.Columns)
	if err != nil {
		return row, false
	}
	text := append(make([]byte, 0, 128), s.question[:]...)
	for i, c := range t.key.Columns {
		text = appendValue(text, c.Canonical(key[i]))
	}
	var folded []byte
	primaryKey := t.declared.Catalog.PrimaryKey
	for i, value := range t.valuesOf(values.Rows[0], primaryKey) {
		// Only MySQL has collations that must be asked about.
		folded, ok = primaryKey[i].AppendEqualityKey(ctx, nil, folded, value)
		if !ok {
			return row, false
		}
	}
	result.Rows[0].Key = string(folded)
	ttl := s.config.Lifetimes.Entry(0, t.ttl(grant))
	row = guard.Row{
		Digest: guard.NewDigest(text), Body: t.body(ctx, result, 1),
		Expiry: guard.ExpiryIn(ttl), TTL: s.config.Lifetimes.Jitter(ttl),
	}
	if row.Body[0] == tooBig {
		s.Suspend() // or each update of such a row would return it in vain
	}
	return row, row.Body[0] == cacheable
}
