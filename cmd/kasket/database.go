package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/tasks"
)

// database is the application's database. The command never registers in its
// control table, since a lone application would then stop being alone.
type database struct {
	pool  *sql.DB
	url   string
	table *control.SQL
	admin control.Admin
}

var errNoControlTable = errors.New("there is no " + control.TableName + " table: " +
	"no application has used kasket here, or it sets Config.SingleProcess, " +
	"or this is not its database, user or search_path")

func connect(ctx context.Context, url string) (_ *database, err error) {
	server, err := serverOf(url)
	if err != nil {
		return nil, err
	}
	d := &database{url: url}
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
	cat, err := catalog.Load(ctx, d.pool, server)
	if err != nil {
		return nil, err
	}
	table, err := control.Find(ctx, d.pool, cat)
	if err != nil {
		return nil, err
	}
	if table == nil {
		return nil, errNoControlTable
	}
	d.table = table
	d.admin = control.Admin{Conn: d.pool, Catalog: cat, Table: table, Names: control.NewNames("", "", table.Schema)}
	return d, nil
}

func (d *database) peek(ctx context.Context) (*control.View, error) {
	return control.Peek(ctx, d.pool, d.admin.Table)
}

// awaitApplications returns once no process is acting on what it saw of the control table before.
func awaitApplications(ctx context.Context) error {
	if !tasks.Sleep(ctx, control.ViewTTL) {
		return fmt.Errorf("waiting for the applications to notice: %w", ctx.Err())
	}
	return nil
}
