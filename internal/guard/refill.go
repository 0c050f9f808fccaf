package guard

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/store"
)

// Refill lets a writer store the row that its statement returned, in place of the entry that it ends.
//
// The writer sets a token of its own when it holds the fence. After the commit it swaps that
// for the entry's token. Any later writer has deleted or replaced it by then, so the swap fails.
// An earlier writer might commit later, so there must be none: nobody else may hold the fence.
type Refill struct {
	// Guard is that of the row's key, in Index.
	Guard    Guard
	Index    Index
	Epoch    int64
	TokenTTL time.Duration

	// allowed is set by the first Hold. A renewal may clear it while the statement runs.
	allowed              atomic.Bool
	ownToken, indexToken string
	row                  *Row
}

// Row is the entry of one row.
type Row struct {
	// Token is the guard's next token, which no other write may ever choose.
	Token  string
	Digest Digest
	Body   string
	Expiry Expiry
	TTL    time.Duration
}

// TokenOf returns the token of the rows that a PostgreSQL transaction has stored.
// Whoever hears of that transaction later can so tell that they are current.
func TokenOf(transaction uint32) string { return "xid " + strconv.FormatUint(uint64(transaction), 10) }

// refillOps is the most operations that a Refill adds to a batch.
const refillOps = 4

// IsAllowed reports whether there is any use in calling Put. A nil Refill is never allowed.
func (r *Refill) IsAllowed() bool { return r != nil && r.allowed.Load() }

// Cancel makes the write an ordinary one.
func (r *Refill) Cancel() {
	if r != nil {
		r.allowed.Store(false)
	}
}

// Put gives the row to store. Unless it commits as it is, Cancel must follow.
func (r *Refill) Put(row Row) { r.row = &row }

// hold runs ops, which hold the fence, and then takes the tokens that the entry will need.
func (r *Refill) hold(ctx context.Context, c *Client, s Space, writer string, ops []store.Op) (string, error) {
	own, whole := []Guard{r.Guard}, []Guard{{uint64(r.Index), r.Guard.shard}}
	ops = append(ops,
		store.Op{Kind: store.Set, Key: s.keys(own, tokenKind)},
		store.Op{Kind: store.GetOrSet, Key: s.keys(whole, tokenKind)},
		store.Op{Kind: store.Held, Key: s.keys(own, fenceKind), Value: writer},
		store.Op{Kind: store.Held, Key: s.keys(whole, fenceKind)})
	added := ops[len(ops)-refillOps:]
	offerTokens(added[:2], r.TokenTTL)
	r.ownToken = added[0].Value
	storeID, err := c.Do(ctx, ops)
	r.indexToken = added[1].Value
	r.allowed.Store(err == nil && r.indexToken != "" && !added[2].Found && !added[3].Found)
	return storeID, err
}

// appendRelease appends what ends the writer's own token.
func (r *Refill) appendRelease(ops []store.Op, s Space) []store.Op {
	token := s.keys([]Guard{r.Guard}, tokenKind)
	if !r.IsAllowed() || r.row == nil {
		return append(ops, store.Op{Kind: store.Delete, Key: token})
	}
	row := r.row
	sealed := newSeal(row.Digest).withEpoch(r.Epoch).withToken(r.indexToken).withToken(row.Token)
	entry := sealed.close(content{body: row.Body}.String(), row.Expiry)
	return append(ops,
		store.Op{Kind: store.Swap, Key: token, Old: r.ownToken, Value: row.Token, TTL: r.TokenTTL},
		store.Op{Kind: store.Set, Key: s.entryKeyIn(r.Guard.shard, row.Digest), Value: entry, TTL: row.TTL})
}
