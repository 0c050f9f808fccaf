package database

import (
	"context"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/read"
)

// This file is the database as copies see it.

// newLog returns nil unless the shared store has logs.
func (d *Database) newLog() *near.Log {
	reads := d.config.Reads
	if !reads.Stores.HasLogs() {
		return nil
	}
	if !reads.Local {
		d.config.Monitor.OfferNearCopies()
	}
	return near.NewLog(near.Config{
		Do: reads.Stores.Shared.Do, Key: d.Names.Space("").MarkerKey("log"),
		Copies: d.config.copies, Tasks: d.config.Tasks,
		Failed: func(ctx context.Context, began clock.Instant, err error) {
			_ = reads.StoreFailed(ctx, "", began, err) // readers go on to the store, and get its error there
		},
	})
}

// Log implements [guard.Nearness].
func (d *Database) Log() *near.Log { return d.log }

// Near implements [guard.Nearness].
func (d *Database) Near(name string) near.Terms {
	view := d.Member.View()
	return d.nearTerms(view, view.Row(name))
}

func (d *Database) nearTerms(view *control.View, row *control.Row) near.Terms {
	delay := row.Delay()
	if delay == 0 {
		return near.Terms{}
	}
	return near.Terms{Log: d.log, Delay: delay, From: view.LeasesFrom()}
}

// suits reports whether a row's owner is all that a claim asks for. Several stores can have no copies.
func (d *Database) suits(row *control.Row, claim *read.Claim) bool {
	lacksCopies := claim.Near && row.Owner != control.Several && row.Delay() == 0
	return !lacksCopies && d.Serves(row.Owner, claim.Client.LastID())
}

// ownerFor returns the owner that a claim asks for, given its store's ID. An error is the store's.
func (d *Database) ownerFor(ctx context.Context, claim *read.Claim, storeID string) (string, error) {
	owner := d.Names.Owner(storeID)
	if !claim.Near {
		return owner, nil
	}
	delay, err := d.log.ChooseDelay(ctx)
	return control.NearOwner(owner, delay), err
}
