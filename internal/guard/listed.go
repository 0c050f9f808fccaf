package guard

import (
	"context"
	"encoding/binary"
	"strings"
	"time"

	"github.com/kasket-go/kasket/store"
)

// Listed is the place of an entry whose reader cannot know its guards
// beforehand, as a [Batch] does. So the entry lists them before its body.
//
// It is in the shared store, unless it depends on a local table. If the shared
// store is remote, this process keeps the list alone under the same key, as a
// hint. One round trip then gets the entry and all its tokens.
type Listed struct {
	Checker Checker
	// Table is the row of the control table that stands for such entries. Space and Epoch are that row's.
	Table  string
	Space  Space
	Epoch  int64
	Digest Digest
}

// Entry is the content of a [Listed].
type Entry struct {
	Dependencies Dependencies
	Expiry       Expiry
	Body         string
}

// stored is an entry as a store has it. Both parts are closed. A hint has no body.
type stored struct{ list, body string }

func (s stored) String() string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(s.list)))) + s.list + s.body
}

func parseStored(value string) stored {
	const lengthSize = 4
	if len(value) < lengthSize {
		return stored{}
	}
	length, rest := binary.LittleEndian.Uint32([]byte(value[:lengthSize])), value[lengthSize:]
	if uint64(length) > uint64(len(rest)) {
		return stored{}
	}
	return stored{list: rest[:length], body: rest[length:]}
}

func (l *Listed) ownSeal() seal { return newSeal(l.Digest).withEpoch(l.Epoch) }

// Get returns the entry, if all that it depends on is unchanged.
func (l *Listed) Get(ctx context.Context) (e Entry, hit bool, err error) {
	stores := l.Checker.Stores
	own, a, err := l.ask(ctx, stores.Local, nil)
	if err != nil {
		return Entry{}, false, err
	}
	if stores.Shared == stores.Local {
		if !l.serves(a.storeID) {
			return Entry{}, false, nil
		}
		return l.check(ctx, own, nil)
	}
	e, hit, err = l.check(ctx, own, nil)
	if hit || err != nil {
		return e, hit, err
	}
	return l.getRemote(ctx, own.list)
}

func (l *Listed) getRemote(ctx context.Context, hint string) (e Entry, hit bool, err error) {
	hinted, _ := l.openList(hint)
	found, tokens, err := l.ask(ctx, l.Checker.Stores.Shared, hinted)
	if err != nil || !l.serves(tokens.storeID) {
		return Entry{}, false, err
	}
	if found.list == hint {
		return l.check(ctx, found, &tokens)
	}
	e, hit, err = l.check(ctx, found, nil)
	if hit {
		l.hint(ctx, found.list, e.Expiry.Left())
	}
	return e, hit, err
}

// ask gets the entry, and then the shared tokens of the dependencies that it is expected to have.
func (l *Listed) ask(ctx context.Context, c *Client, expected Dependencies) (stored, answer, error) {
	ops := expected.appendGets([]store.Op{{Kind: store.Get, Key: l.Space.entryKey(l.Digest)}}, false)
	storeID, err := c.Do(ctx, ops)
	if err != nil || !ops[0].Found {
		return stored{}, answer{storeID: storeID}, err
	}
	return parseStored(ops[0].Value), answer{storeID, ops[1:]}, nil
}

func (l *Listed) serves(storeID string) bool {
	epoch, ok := l.Checker.Epochs.Epoch(l.Table, storeID)
	return ok && epoch == l.Epoch
}

// check opens the body with the seal that its list has now.
func (l *Listed) check(ctx context.Context, s stored, shared *answer) (e Entry, hit bool, err error) {
	if s.body == "" {
		return Entry{}, false, nil
	}
	dependencies, ok := l.openList(s.list)
	if !ok {
		return Entry{}, false, nil
	}
	found, err := l.Checker.update(ctx, dependencies, shared)
	if !found {
		return Entry{}, false, err
	}
	body, expiry, hit := dependencies.seal(l.ownSeal()).open(s.body)
	return Entry{Dependencies: dependencies, Expiry: expiry, Body: body}, hit, nil
}

// Size returns about how many bytes the entry takes in a store.
func (e *Entry) Size() int {
	size := len(e.Body)
	for _, d := range e.Dependencies {
		size += len(d.Table) + len(d.Tokens)*guardKeySize
	}
	return size
}

// Put stores the entry for ttl.
func (l *Listed) Put(ctx context.Context, e Entry, ttl time.Duration) error {
	s := stored{list: l.closeList(e.Dependencies), body: e.Dependencies.seal(l.ownSeal()).close(e.Body, e.Expiry)}
	stores := l.Checker.Stores
	client := stores.Of(e.Dependencies.has(true))
	if client != stores.Local {
		l.hint(ctx, s.list, ttl)
	}
	return l.set(ctx, client, s, ttl)
}

func (l *Listed) hint(ctx context.Context, list string, ttl time.Duration) {
	_ = l.set(ctx, l.Checker.Stores.Local, stored{list: list}, ttl) // without it a hit takes longer
}

func (l *Listed) set(ctx context.Context, c *Client, s stored, ttl time.Duration) error {
	op := store.Op{Kind: store.Set, Key: l.Space.entryKey(l.Digest), Value: s.String(), TTL: max(ttl, time.Millisecond)}
	_, err := c.Do(ctx, []store.Op{op})
	return err
}

// A list has two fields for each table, each ended by a zero byte: the table's
// name after a mark for its store, and the keys of its tokens.
const localMark, sharedMark, fieldEnd = "l", "s", "\x00"

func (l *Listed) closeList(ds Dependencies) string {
	var list strings.Builder
	for _, d := range ds {
		mark := sharedMark
		if d.Local {
			mark = localMark
		}
		list.WriteString(mark + d.Table + fieldEnd)
		for _, token := range d.Tokens {
			list.WriteString(token.Key)
		}
		list.WriteString(fieldEnd)
	}
	return l.ownSeal().close(list.String(), 0)
}

// openList returns dependencies without their epochs and the values of their tokens.
func (l *Listed) openList(closed string) (ds Dependencies, ok bool) {
	list, _, ok := l.ownSeal().open(closed)
	for list != "" {
		name, rest, _ := strings.Cut(list, fieldEnd)
		keys, rest, _ := strings.Cut(rest, fieldEnd)
		d := Dependency{Table: name[1:], Local: name[:1] == localMark, Tokens: make([]Token, len(keys)/guardKeySize)}
		for i := range d.Tokens {
			d.Tokens[i].Key = keys[i*guardKeySize:][:guardKeySize]
		}
		ds = append(ds, d)
		list = rest
	}
	return ds, ok
}
