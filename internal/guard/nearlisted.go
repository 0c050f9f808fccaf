package guard

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/near"
)

// Nearness is the control table, as far as copies depend on it. Within one epoch a table's delay stays the same.
type Nearness interface {
	// Log returns nil unless the shared store has logs.
	Log() *near.Log
	// Near returns the present terms of a table's copies.
	Near(table string) near.Terms
}

// ListedCopy is the place of a [Listed] entry's copy. There is one only if all of the entry's tables have copies.
type ListedCopy struct {
	listed *Listed
	tables Nearness
	key    near.Key
	stamp  near.Stamp
}

// Copy returns the place of the entry's copy. It must come before the Get whose hit is to be kept.
func (l *Listed) Copy(tables Nearness) ListedCopy {
	c := ListedCopy{listed: l, tables: tables, key: near.Key{Table: l.Space.table(), Digest: l.Digest}}
	if log := tables.Log(); log != nil {
		c.stamp = log.Stamp()
	}
	return c
}

func (c ListedCopy) termsOf(sources []near.Source) (terms near.Terms) {
	for i, source := range sources {
		if i == 0 {
			terms = c.tables.Near(source.Table)
		} else {
			terms = terms.And(c.tables.Near(source.Table))
		}
	}
	return terms
}

func sourcesOf(ds Dependencies) []near.Source {
	sources := make([]near.Source, len(ds))
	for i, d := range ds {
		sources[i] = near.Source{Table: d.Table, Epoch: d.Epoch}
	}
	return sources
}

// Get returns the entry's body, if its copy may be used by a read that began at the given time.
func (c ListedCopy) Get(ctx context.Context, began clock.Instant) (body string, hit bool) {
	log := c.tables.Log()
	if log == nil {
		return "", false
	}
	found := log.Find(c.key, c.listed.Epoch, began)
	if found == nil {
		return "", false
	}
	terms := c.termsOf(found.Sources)
	if !terms.Allow(began) {
		return "", false
	}
	storeID, ok := terms.Confirm(ctx, began, []*near.Copy{found})
	if !ok || !c.listed.serves(storeID) {
		return "", false
	}
	for _, source := range found.Sources {
		if epoch, ok := c.listed.Checker.Epochs.Epoch(source.Table, storeID); !ok || epoch != source.Epoch {
			return "", false
		}
	}
	return found.Body, true
}

// Keep copies a hit, for at most ttl.
func (c ListedCopy) Keep(e Entry, ttl time.Duration) {
	if c.tables.Log() == nil || e.Dependencies.has(true) {
		return
	}
	kept := near.Copy{Body: e.Body, Stamp: c.stamp, Epoch: c.listed.Epoch, Sources: sourcesOf(e.Dependencies)}
	terms := c.termsOf(kept.Sources)
	if terms.Log == nil {
		return
	}
	kept.Marks = ownMarks(c.key, 0)
	for _, d := range e.Dependencies {
		for i, token := range d.Tokens {
			table, id := parseGuardKey(token.Key)
			if i == 0 {
				kept.Marks = append(kept.Marks, table.Whole())
			}
			kept.Marks = append(kept.Marks, table.Mark(id))
		}
	}
	terms.Log.Keep(c.key, kept, min(ttl, e.Expiry.Left()))
}

// End ends every process's copy of an entry that has been stored anew, with these dependencies.
func (c ListedCopy) End(ctx context.Context, ds Dependencies) error {
	terms := c.termsOf(sourcesOf(ds))
	if terms.Log == nil {
		return nil
	}
	return endCopies(ctx, terms, c.key.Table, []near.Mark{entryMark(c.key)})
}

// parseGuardKey is the inverse of [Space.keys], for one key.
func parseGuardKey(key string) (table near.Table, id uint64) {
	var decoded [8]byte
	_, _ = base64.RawURLEncoding.Decode(decoded[:], []byte(key[headSize:])) // a sealed list has only our keys
	return Space(key[len(prefix):][:spaceSize]).table(), binary.BigEndian.Uint64(decoded[:])
}
