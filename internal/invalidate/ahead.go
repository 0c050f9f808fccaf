package invalidate

import "context"

// Ahead is a hold that was taken before a transaction's first write, so that no row is locked while
// the store answers. It is renewed until [Invalidator.Around] takes it over, or Drop ends it.
type Ahead struct {
	writer       *writer
	stopRenewing func()
}

// HoldAhead fences the changes that a transaction is about to make. After an error it must not make them.
func (iv *Invalidator) HoldAhead(ctx context.Context, c Commit) (*Ahead, error) {
	c.Kind = Uncertain
	w := &writer{iv: iv, commit: c}
	fencing, cancel := fencingContext(ctx)
	defer cancel()
	if err := w.fence(fencing, w.view()); err != nil {
		w.release(context.WithoutCancel(ctx))
		return nil, err
	}
	Wait(w.leasesPending())
	return &Ahead{writer: w, stopRenewing: w.keepRenewing()}, nil
}

// take ends the renewals, and returns the writer, or nil if it has been taken already.
func (a *Ahead) take() *writer {
	if a == nil || a.writer == nil {
		return nil
	}
	a.stopRenewing()
	w := a.writer
	a.writer = nil
	return w
}

// Drop lifts the fences of a transaction that has ended without them. It does nothing if they have been taken over.
func (a *Ahead) Drop(ctx context.Context) {
	if w := a.take(); w != nil {
		w.commit.Refill.cancel()
		w.release(ctx)
	}
}

// writerFor returns the writer of a commit, which keeps what has been held ahead.
func (iv *Invalidator) writerFor(c Commit) *writer {
	w := c.Ahead.take()
	if w == nil {
		return &writer{iv: iv, commit: c}
	}
	c.Refill = w.commit.Refill
	w.commit = c
	w.seen = nil
	for name, changed := range c.Changes.Tables {
		row := iv.Names.Row(name)
		if w.tables[row] == nil {
			w.tables[row] = new(table)
		}
		w.tables[row].change = changed
	}
	return w
}
