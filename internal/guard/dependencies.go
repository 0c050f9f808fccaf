package guard

import (
	"context"
	"slices"

	"github.com/kasket-go/kasket/store"
)

// Token is a guard's token as a reader saw it.
type Token struct{ Key, Value string }

// Dependency is what must stay the same in one table for an entry to stay right.
type Dependency struct {
	// Table is the table's name in the control table.
	Table string
	Epoch int64
	// Local is set if the tokens are in this process's store, even if there is a shared one.
	Local  bool
	Tokens []Token
}

// Dependencies is all that an entry depends on.
type Dependencies []Dependency

func (ds Dependencies) seal(s seal) seal {
	for _, d := range ds {
		s = s.withEpoch(d.Epoch)
		for _, token := range d.Tokens {
			s = s.withToken(token.Value)
		}
	}
	return s
}

// appendGets appends a Get for each token of the local tables, or of the others.
func (ds Dependencies) appendGets(ops []store.Op, local bool) []store.Op {
	for _, d := range ds {
		if d.Local != local {
			continue
		}
		for _, token := range d.Tokens {
			ops = append(ops, store.Op{Kind: store.Get, Key: token.Key})
		}
	}
	return ops
}

func (ds Dependencies) has(local bool) bool {
	return slices.ContainsFunc(ds, func(d Dependency) bool { return d.Local == local })
}

// Stores is the configured store and the one in this process. They may be the same.
type Stores struct{ Shared, Local *Client }

// HasLogs reports whether the shared store can keep copies of its entries fresh.
func (s Stores) HasLogs() bool { return s.Shared.Traits.Logs && !s.Shared.InProcess() }

// Of returns the store of a table that is local, or is not.
func (s Stores) Of(local bool) *Client {
	if local {
		return s.Local
	}
	return s.Shared
}

// Epochs is the control table, as far as entries depend on it.
type Epochs interface {
	// Epoch returns a table's present epoch, if readers may now use the store with this ID for it.
	Epoch(table, storeID string) (epoch int64, ok bool)
}

// Checker compares dependencies with the present state of one database's tables.
type Checker struct {
	Stores Stores
	Epochs Epochs
}

// answer is what one call of a store returned.
type answer struct {
	storeID string
	ops     []store.Op
}

// Unchanged reports whether all the epochs and tokens are still the present ones.
func (c Checker) Unchanged(ctx context.Context, then Dependencies) (bool, error) {
	now := slices.Clone(then)
	for i := range now {
		now[i].Tokens = slices.Clone(now[i].Tokens)
	}
	found, err := c.update(ctx, now, nil)
	return found && now.seal(0) == then.seal(0), err
}

// update puts the present epochs and tokens into ds, and reports whether there is one for each.
// If shared is not nil, it is the shared store's answer about ds's tokens.
func (c Checker) update(ctx context.Context, ds Dependencies, shared *answer) (found bool, err error) {
	for _, local := range [...]bool{true, false} {
		if !ds.has(local) {
			continue
		}
		known := shared
		if local || known == nil {
			known = &answer{ops: ds.appendGets(nil, local)}
			known.storeID, err = c.Stores.Of(local).Do(ctx, known.ops)
		}
		if err != nil || !c.take(ds, local, known) {
			return false, err
		}
	}
	return true, nil
}

// take copies one store's answer into the dependencies that are kept there.
func (c Checker) take(ds Dependencies, local bool, a *answer) (found bool) {
	gets := a.ops
	for i := range ds {
		d := &ds[i]
		if d.Local != local {
			continue
		}
		d.Epoch, found = c.Epochs.Epoch(d.Table, a.storeID)
		if !found {
			return false
		}
		for n := range d.Tokens {
			if !gets[n].Found {
				return false
			}
			d.Tokens[n].Value = gets[n].Value
		}
		gets = gets[len(d.Tokens):]
	}
	return true
}
