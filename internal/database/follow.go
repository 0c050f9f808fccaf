package database

import (
	"context"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/tasks"
)

// This file is what a follower means to readers, and the database as package lead sees it.

// awaitsFollower reports whether a read that began at the given time could miss an outside write for too long.
func (d *Database) awaitsFollower(began clock.Instant) bool {
	following := &d.Member.View().Following
	if !following.IsOn() {
		return d.NeedsFollower.Load()
	}
	if following.KeepsUp(began) {
		return false
	}
	if lag, known := following.Lag(); known && lag > control.SettleTime {
		d.config.Monitor.Warn("follower behind", "nothing is cached until the follower has caught up; "+
			"if there is none any more, run kasket follow --off")
	}
	return true
}

// terms returns the epoch and the default TTL of a row's entries, or why there may be none for now.
func (d *Database) terms(view *control.View, name string) (read.Grant, *reason.Reason) {
	standing, decided := view.Following.Standing(name)
	if !decided {
		return read.Grant{}, reason.Refreshing
	}
	grant := read.Grant{Epoch: view.Row(name).Epoch ^ standing.Salt}
	if standing.Salt != 0 {
		grant.TTL = d.config.FollowedTTL
	}
	return grant, nil
}

// DefaultTTL implements [warm.Database].
func (d *Database) DefaultTTL(name string) time.Duration {
	grant, _ := d.terms(d.Member.View(), name)
	return grant.TTL
}

// ControlTable returns nil if the control table is in memory.
func (d *Database) ControlTable() *control.SQL { return d.table }

// OwesFlush reports whether some change has committed that readers have not been told of.
func (d *Database) OwesFlush() bool { return d.debts.areOpen() }

// Consult calls ask with a catalog that a commit may rely on, and again for as long as that lacks a schema.
func (d *Database) Consult(ctx context.Context, ask func(*catalog.Catalog) error) error {
	for !d.Catalogs.ServesCommit(ctx, Writer) {
		if !tasks.Sleep(ctx, retryInterval) {
			return ctx.Err()
		}
	}
	for {
		err := ask(d.Catalogs.Latest())
		if err == nil || ctx.Err() != nil || !d.Catalogs.LoadSchema(ctx, Operator, err) {
			return err
		}
	}
}
