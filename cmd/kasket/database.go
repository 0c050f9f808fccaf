package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/tasks"
)

// database is the application's database. The command never registers in its
// control table, since a lone application would then stop being alone.
type database struct {
	pool    *sql.DB
	catalog *catalog.Catalog
	control *control.SQL
}

var errNoControlTable = errors.New("there is no " + control.TableName + " table: no application has used kasket here, " +
	"or it sets Config.SingleProcess, or this is not its database, user or search_path")

func connect(ctx context.Context, url string) (_ *database, err error) {
	server, err := serverOf(url)
	if err != nil {
		return nil, err
	}
	d := new(database)
	if d.pool, err = openers[server](url); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = d.pool.Close()
		}
	}()
	if err := d.pool.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	if d.catalog, err = catalog.Load(ctx, d.pool, server); err != nil {
		return nil, err
	}
	if d.control, err = control.Find(ctx, d.pool, d.catalog); err != nil {
		return nil, err
	}
	if d.control == nil {
		return nil, errNoControlTable
	}
	return d, nil
}

func (d *database) peek(ctx context.Context) (*control.View, error) {
	return control.New(d.control).Peek(ctx, d.pool)
}

// revoke returns once no process can be serving the targets' entries.
func (d *database) revoke(ctx context.Context, targets []target) (flushReport, error) {
	flushed := []string{}
	for _, t := range targets {
		if err := t.control.Revoke(ctx, d.pool, t.row); err != nil {
			return flushReport{}, fmt.Errorf("cannot flush %s: %w", t.name, err)
		}
		flushed = append(flushed, t.name)
	}
	// A process trusts what it last saw of the control table for one lease.
	if !tasks.Sleep(ctx, control.ViewTTL) {
		return flushReport{}, fmt.Errorf("waiting for the applications to notice: %w", ctx.Err())
	}
	slices.Sort(flushed)
	return flushReport{Flushed: slices.Compact(flushed)}, nil
}
