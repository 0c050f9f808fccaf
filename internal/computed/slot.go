package computed

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/store"
)

// An entry is in the shared store, unless it depends on a Local table. For a
// remote one this process keeps a hint under the same key: the keys of its
// tokens, so that one round trip gets the entry and all that it depends on.
const hintMark = "hint "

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
func Open(ctx context.Context, s *source.Source, question []byte, began clock.Instant) (_ Slot, bypass string, err error) {
	claim := source.Claim{Table: RowName, Index: everything[0], Indexes: everything, Client: s.Shared}
	row, bypass, err := s.Admit(ctx, &claim, began)
	digest := guard.NewDigest(question)
	return Slot{digest, s, row, s.Space(RowName).EntryKey(digest)}, bypass, err
}

// answer is what one call of a store returned: an entry, and then any hinted tokens.
type answer struct {
	storeID string
	ops     []store.Op
}

func (s *Slot) ask(ctx context.Context, client *guard.Client, hint string) (a answer, err error) {
	a.ops = []store.Op{{Kind: store.Get, Key: s.key}}
	for key := range strings.FieldsSeq(hint) {
		a.ops = append(a.ops, store.Op{Kind: store.Get, Key: key})
	}
	a.storeID, err = client.Do(ctx, a.ops)
	return a, err
}

// Get returns the entry if all that it depends on is unchanged.
func (s *Slot) Get(ctx context.Context) (e Entry, hit bool, err error) {
	a, err := s.ask(ctx, s.source.Local, "")
	if err != nil {
		return e, false, err
	}
	remote := s.source.Shared != s.source.Local
	if e, hit, err = s.read(ctx, a, !remote); hit || err != nil || !remote {
		return e, hit, err
	}
	hint, hinted := strings.CutPrefix(a.ops[0].Value, hintMark)
	if !hinted {
		hint = ""
	}
	if a, err = s.ask(ctx, s.source.Shared, hint); err != nil {
		return e, false, err
	}
	return s.read(ctx, a, true)
}

// read returns the entry of an answer, if that is current.
func (s *Slot) read(ctx context.Context, a answer, shared bool) (e Entry, hit bool, err error) {
	body, ok := guard.Unseal(a.ops[0].Value, uint64(s.row.Epoch))
	if !ok || shared && !s.source.Serves(s.row, a.storeID) {
		return e, false, nil
	}
	e, hit = decode(body)
	for _, local := range [...]bool{true, false} {
		tables := slices.DeleteFunc(slices.Clone(e.Dependencies), func(d query.Dependency) bool { return d.Local != local })
		if !hit || len(tables) == 0 {
			continue
		}
		id, tokens := a.storeID, tokensOf(tables)
		if local || !shared || !guard.Holds(a.ops[1:], tokens) {
			if id, hit, err = guard.Unchanged(ctx, s.clientOf(local), tokens); hit && shared && !local {
				s.hint(ctx, e)
			}
		}
		hit = hit && !slices.ContainsFunc(tables, func(d query.Dependency) bool { return !s.source.StillServes(d.Table, d.Epoch, id) })
	}
	return e, hit, err
}

func tokensOf(dependencies []query.Dependency) (tokens []guard.Token) {
	for _, d := range dependencies {
		tokens = append(tokens, d.Tokens...)
	}
	return tokens
}

func (s *Slot) hint(ctx context.Context, e Entry) {
	if s.source.Shared == s.source.Local {
		return
	}
	keys := []string{hintMark}
	for _, token := range tokensOf(e.Dependencies) {
		keys = append(keys, token.Key)
	}
	_ = s.set(ctx, s.source.Local, strings.Join(keys, " "), e) // without it a hit takes longer
}

func (s *Slot) clientOf(local bool) *guard.Client {
	if local {
		return s.source.Local
	}
	return s.source.Shared
}

// Put stores an entry, unless it is too big.
func (s *Slot) Put(ctx context.Context, e Entry) (bypass string, err error) {
	body := e.encode()
	if len(body) > query.MaxBytes {
		return reason.TooBig, nil
	}
	local := slices.ContainsFunc(e.Dependencies, func(d query.Dependency) bool { return d.Local })
	if !local {
		s.hint(ctx, e)
	}
	return "", s.set(ctx, s.clientOf(local), guard.Seal(body, uint64(s.row.Epoch)), e)
}

func (s *Slot) set(ctx context.Context, client *guard.Client, value string, e Entry) error {
	ttl := query.Jitter(max(time.Until(e.Expires), time.Millisecond))
	_, err := client.Do(ctx, []store.Op{{Kind: store.Set, Key: s.key, Value: value, TTL: ttl}})
	return err
}
