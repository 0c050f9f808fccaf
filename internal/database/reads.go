package database

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// This file is the database as packages read, fetch and warm see it.

// Enter returns the catalog and the pool for a read of a table, or why it cannot use the cache now.
func (d *Database) Enter(
	ctx context.Context, table sqltext.Name, began clock.Instant,
) (*catalog.Catalog, gorm.ConnPool, *reason.Reason) {
	switch {
	case ctx.Err() != nil:
		return nil, nil, reason.Unavailable
	case d.Conns.inTransaction.Load():
		return nil, nil, reason.Transaction
	case d.Conns.primed.Load():
		return nil, nil, reason.Session
	case d.callersMayDiffer():
		return nil, nil, reason.UnknownTenant
	}
	d.Refresh(ctx, Reader, began)
	// The catalog is taken after its age, which is set last.
	isFresh := d.Catalogs.isFresh(began)
	cat := d.Catalogs.Latest()
	switch {
	case cat.Unsuitable != "":
		d.warnUnsuitable(cat)
		return nil, nil, reason.UnsuitableSession
	case d.Sessions.Diverged():
		d.config.Monitor.Warn("diverged", "nothing is cached while a pooled connection has settings of its own, "+
			"as after SET, USE or set_config; put them in the DSN, or use SET LOCAL in a transaction")
		return nil, nil, reason.Session
	case d.Sessions.IsHidden(table):
		d.config.Monitor.Warn("hidden "+table.Table, fmt.Sprintf("%q is no longer cached, because a temporary table "+
			"has had its name; give that one another", table.Table))
		return nil, nil, reason.Session
	case !isFresh || !d.Member.View().Fresh(began) || d.debts.areOpen():
		return nil, nil, reason.Refreshing
	case d.awaitsFollower(began):
		return nil, nil, reason.FollowerBehind
	}
	return d.For(ctx, cat), d.Conns.Pool, nil
}

// Resolve implements [read.Database].
func (d *Database) Resolve(
	ctx context.Context, cat *catalog.Catalog, name sqltext.Name,
) (*catalog.Table, *reason.Reason) {
	t, err := cat.Resolve(ctx, nil, name)
	for err != nil && d.Catalogs.LoadSchema(ctx, Reader, err) {
		before := err.Error()
		if t, err = cat.Resolve(ctx, nil, name); err != nil && err.Error() == before {
			break // it was read into a newer catalog, which the next read will have
		}
	}
	switch {
	case err != nil:
		return nil, reason.Refreshing
	case d.mayBeAnothers(ctx, cat, name, t):
		return nil, reason.UnknownTenant
	case t == nil:
		return nil, reason.NoTable
	case d.table == nil || t.Name.Schema == d.Names.Home():
		return t, nil
	case control.TableOf(cat, &d.Names, t.Name.Schema) != nil:
		return nil, reason.Unsuitable("its schema has a control table of its own")
	case cat.HasNamesake(control.TableName):
		return nil, reason.Unsuitable("the database has several control tables, and its schema has none of them")
	}
	return t, nil
}

// RowName implements [read.Database].
func (d *Database) RowName(table sqltext.Name) string { return d.Names.Row(table) }

// Space implements [read.Database].
func (d *Database) Space(row string) guard.Space { return d.Names.Space(row) }

// MayFill implements [read.Database].
func (d *Database) MayFill() bool {
	return !d.Sessions.Diverged() && !d.Conns.inTransaction.Load() && !d.Conns.primed.Load()
}

// Serves implements [read.Database].
func (d *Database) Serves(owner, storeID string) bool {
	return owner == control.Several || d.Names.IsOwner(owner, storeID)
}

// Epoch implements [read.Database].
func (d *Database) Epoch(name, storeID string) (int64, bool) {
	view := d.Member.View()
	row := view.Row(name)
	terms, why := d.terms(view, name)
	return terms.Epoch, why == nil && row.Open() && d.Serves(row.Owner, storeID) && !d.blocks.Has(name)
}

// OpenEpoch implements [warm.Database].
func (d *Database) OpenEpoch(name string) (int64, *reason.Reason) {
	view := d.Member.View()
	switch row := view.Row(name); {
	case view.Paused:
		return 0, reason.Paused
	case view.HeldBack(name) && d.config.Reads.Stores.Shared.InProcess():
		return 0, reason.HeldBack
	case row.Open() || row.Owner == "" && view.MayClaim(name):
		terms, _ := d.terms(view, name) // a table must be claimed before a follower looks at it
		return terms.Epoch, nil
	}
	d.Tend(name)
	return 0, reason.Settling
}

// PollNow implements [read.Database].
func (d *Database) PollNow(ctx context.Context) error {
	return d.Conns.With(ctx, func(conn gorm.ConnPool) error { return d.Poll(ctx, conn) })
}

// Expire implements [read.Database].
func (d *Database) Expire(ctx context.Context, table *catalog.Table) error {
	var all change.Set
	all.AddWhole(table)
	d.Conns.Writers.Add(1)
	defer d.Conns.Writers.Add(-1)
	safeAt, err := d.Invalidator.Around(ctx, invalidate.Commit{Changes: all})
	invalidate.Wait(safeAt)
	return err
}

// Admit implements [read.Database].
func (d *Database) Admit(
	ctx context.Context, claim *read.Claim, began clock.Instant,
) (*read.Grant, *reason.Reason, error) {
	if d.blocks.Has(claim.Table) {
		// After a migration, the block ends with the check of the catalog that has noticed it.
		d.Conns.await(ctx, Reader, &d.Catalogs.job, d.Catalogs.job.Ask(ctx, tasks.Nowhere))
	}
	if d.blocks.Has(claim.Table) {
		return nil, reason.Writing, nil
	}
	grant, why := d.grant(claim, began)
	if why != reason.Settling {
		return grant, why, nil
	}
	if err := d.askFor(ctx, claim); err != nil {
		return nil, nil, err
	}
	grant, why = d.grant(claim, began)
	if why == reason.Settling && d.Member.View().Alone {
		why = reason.Refreshing
	}
	return grant, why, nil
}

// grant returns what the view says of a claim.
func (d *Database) grant(claim *read.Claim, began clock.Instant) (*read.Grant, *reason.Reason) {
	view, storeID := d.Member.View(), claim.Client.LastID()
	last := claim.Granted.Load()
	if last != nil && last.View == view.Serial && last.StoreID == storeID && view.Fresh(began) {
		return last, nil
	}
	row := view.Row(claim.Table)
	var lines [2]string
	settled := true
	for i, index := range claim.Lines {
		lines[i] = row.Line(index)
		settled = settled && lines[i] != "" && row.Settled(lines[i])
	}
	if row.Strikes > 0 || row.Owner == control.Several {
		d.warnOfPrivateStores(view, claim)
	}
	switch {
	case view.Paused:
		return nil, reason.Paused
	case !view.Fresh(began):
		return nil, reason.Refreshing
	case settled && d.suits(row, claim):
		grant, why := d.terms(view, claim.Table)
		if why != nil {
			return nil, why
		}
		grant.Owner = row.Owner
		grant.Lines = lines
		grant.Near = d.nearTerms(view, row)
		grant.Guards = guard.NewIndex(lines[0])
		grant.View = view.Serial
		grant.StoreID = storeID
		claim.Granted.Store(&grant)
		return &grant, nil
	case isPrivate(claim) && view.HeldBack(claim.Table):
		return nil, reason.HeldBack
	}
	return nil, reason.Settling
}

// isPrivate reports whether a claim is for this process's store only for want of a shared one.
func isPrivate(claim *read.Claim) bool { return claim.Client.InProcess() && !claim.Local }

func (d *Database) warnOfPrivateStores(view *control.View, claim *read.Claim) {
	if isPrivate(claim) && !view.Alone {
		d.warnPrivate.Do(func() {
			d.config.Monitor.Warn("private stores", "several processes cache this database, each in its own memory, "+
				"so a table that is written stays uncached for ten minutes or more. Give them a shared Config.Store. "+
				"(A process that ended without Close counts for 20 seconds.)")
		})
	}
}

// askFor has a claim made or opened, and waits a moment if that could be in time for the read. An error is the store's.
func (d *Database) askFor(ctx context.Context, claim *read.Claim) error {
	isListed := func() bool {
		row := d.Member.View().Row(claim.Table)
		isMissing := func(index string) bool { return row.Line(index) == "" }
		return !slices.ContainsFunc(claim.Lines, isMissing) && d.suits(row, claim)
	}
	view := d.Member.View()
	mustClaim := !isListed() && view.MayClaim(claim.Table)
	if mustClaim {
		// A reader that is cut off from its store must not claim for it. And only asking tells the store's ID.
		id, err := claim.Client.Do(ctx, nil)
		if err != nil {
			return err
		}
		if mustClaim = !isListed(); mustClaim {
			owner, err := d.ownerFor(ctx, claim, id)
			if err != nil {
				return err
			}
			d.claims.want(control.Claim{
				Row: claim.Table, Owner: owner, Private: isPrivate(claim),
				Indexes: slices.Concat(claim.Lines, claim.Later),
			})
		}
	}
	d.Tend(claim.Table)
	isDue := view.IsDue(claim.Table)
	if !mustClaim && !isDue {
		return nil
	}
	round := d.claims.job.AskAnew(ctx, d.Conns.place(Reader))
	if view.Alone || view.WouldOpen(claim.Table) {
		d.Conns.await(ctx, Reader, &d.claims.job, round)
	}
	return nil
}

// ResolveKnown returns the table that a name means as far as is known without I/O.
func (d *Database) ResolveKnown(name sqltext.Name) (*catalog.Table, *reason.Reason) {
	switch t, err := d.Catalogs.Latest().Resolve(context.Background(), nil, name); {
	case err != nil:
		return nil, reason.Refreshing
	case t == nil:
		return nil, reason.NoTable
	default:
		return t, nil
	}
}
