// Package computed caches a value under the tokens and epochs of every query
// that went into it, so it expires exactly when one of those entries would.
package computed

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/store"
)

// RowName is the row in the control table that stands for all computed values,
// so that Flush and Pause reach those that ran no query. No cached table has it.
const RowName = control.TableName

// maxTokens bounds what a hit must check.
const maxTokens = 4 * query.MaxValues

// Recorder gathers what a value depends on. It is safe for concurrent use.
type Recorder struct {
	// Parent is the recorder of the enclosing computation, if any.
	Parent *Recorder
	Key    string
	Source *source.Source

	mu      sync.Mutex
	entry   Entry
	tokens  map[guard.Token]bool
	spoiled string
}

// Entry is a stored value.
type Entry struct {
	_msgpack     struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads the tag.
	Dependencies []query.Dependency
	// Expires only shortens the life of enclosing values, so a clock that is off does no harm.
	Expires time.Time
	Value   string
}

// Depend makes the value last no longer than the dependencies, nor beyond expires.
func (r *Recorder) Depend(expires time.Time, dependencies ...query.Dependency) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entry.Expires.IsZero() || expires.Before(r.entry.Expires) {
		r.entry.Expires = expires
	}
	if r.tokens == nil {
		r.tokens = map[guard.Token]bool{}
	}
	for _, d := range dependencies {
		at := slices.IndexFunc(r.entry.Dependencies, func(known query.Dependency) bool { return known.Table == d.Table && known.Epoch == d.Epoch })
		if at < 0 {
			at, r.entry.Dependencies = len(r.entry.Dependencies), append(r.entry.Dependencies, query.Dependency{Table: d.Table, Epoch: d.Epoch, Local: d.Local})
		}
		for _, token := range d.Tokens {
			if known := &r.entry.Dependencies[at]; len(r.tokens) >= maxTokens {
				r.spoiled = reason.LongList
			} else if !r.tokens[token] {
				r.tokens[token], known.Tokens = true, append(known.Tokens, token)
			}
		}
	}
}

// Spoil keeps the value, and every enclosing one, from being stored.
func (r *Recorder) Spoil(why string) {
	for ; r != nil; r = r.Parent {
		r.mu.Lock()
		if r.spoiled == "" {
			r.spoiled = why
		}
		r.mu.Unlock()
	}
}

// Entry returns what has been gathered, or why the value cannot be stored.
func (r *Recorder) Entry() (Entry, string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry, r.spoiled
}

// Encloses reports whether a computation of key is under way in r or around it.
func (r *Recorder) Encloses(key string) bool {
	return r != nil && (r.Key == key || r.Parent.Encloses(key))
}

// Slot is where one value is kept, under the current epoch.
type Slot struct {
	// Digest identifies the slot.
	Digest guard.Digest
	source *source.Source
	row    *control.Row
	key    string
}

var everything = []string{control.IndexName(nil)}

// Open returns the slot of a question, or why the cache cannot be used now.
func Open(ctx context.Context, s *source.Source, question string, began control.Instant) (_ Slot, bypass string, err error) {
	claim := source.Claim{Table: RowName, Index: everything[0], Indexes: everything, Client: s.Shared}
	row, bypass, err := s.Admit(ctx, &claim, began)
	digest := guard.NewDigest([]byte(question))
	return Slot{digest, s, row, s.Space(RowName).EntryKey(digest)}, bypass, err
}

// clients returns the stores that may hold the entry. One that depends on a
// Local table is of no use to other processes.
func (s *Slot) clients() []*guard.Client {
	return slices.Compact([]*guard.Client{s.source.Local, s.source.Shared})
}

// Get returns the entry if all that it depends on is unchanged.
func (s *Slot) Get(ctx context.Context) (e Entry, hit bool, err error) {
	for _, client := range s.clients() {
		get := []store.Op{{Kind: store.Get, Key: s.key}}
		id, err := client.Do(ctx, get)
		if err != nil {
			return Entry{}, false, err
		}
		body, sealed := guard.Unseal(get[0].Value, uint64(s.row.Epoch))
		if !sealed || client == s.source.Shared && !s.source.Serves(s.row, id) || msgpack.Unmarshal([]byte(body), &e) != nil {
			continue
		}
		if hit, err = s.isCurrent(ctx, e); hit || err != nil {
			return e, hit, err
		}
	}
	return Entry{}, false, nil
}

func (s *Slot) isCurrent(ctx context.Context, e Entry) (bool, error) {
	for _, client := range s.clients() {
		var tables []query.Dependency
		var tokens []guard.Token
		for _, d := range e.Dependencies {
			if s.clientOf(d.Local) == client {
				tables, tokens = append(tables, d), append(tokens, d.Tokens...)
			}
		}
		if len(tables) == 0 {
			continue
		}
		id, same, err := guard.Unchanged(ctx, client, tokens)
		if !same || slices.ContainsFunc(tables, func(d query.Dependency) bool { return !s.source.StillServes(d.Table, d.Epoch, id) }) {
			return false, err
		}
	}
	return true, nil
}

func (s *Slot) clientOf(local bool) *guard.Client {
	if local {
		return s.source.Local
	}
	return s.source.Shared
}

// Put stores an entry, unless it is too big.
func (s *Slot) Put(ctx context.Context, e Entry) (bypass string, err error) {
	body, err := msgpack.Marshal(&e)
	if err != nil {
		return "", fmt.Errorf("kasket: %w", err)
	}
	if len(body) > query.MaxBytes {
		return reason.TooBig, nil
	}
	local := slices.ContainsFunc(e.Dependencies, func(d query.Dependency) bool { return d.Local })
	ttl := query.Jitter(max(time.Until(e.Expires), time.Millisecond))
	_, err = s.clientOf(local).Do(ctx, []store.Op{{Kind: store.Set, Key: s.key, Value: guard.Seal(string(body), uint64(s.row.Epoch)), TTL: ttl}})
	return "", err
}
