package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// dispatch checks a command's arguments before it connects.
func dispatch(ctx context.Context, opts options, command string, args []string) (report, error) {
	var act func(*database, context.Context) (report, error)
	switch command {
	case "ddl":
	case "status":
		act = (*database).status
	case "pause":
		act = (*database).pause
	case "resume":
		act = (*database).resume
	case "follow":
		act = (*database).endFollowing
		if opts.setup {
			act = (*database).setup
		}
	case "flush":
		tables := args
		act = func(d *database, ctx context.Context) (report, error) { return d.flush(ctx, tables) }
		args = nil
	case "invalidate":
		table, columns, err := parseScope(args)
		if err != nil {
			return nil, err
		}
		act = func(d *database, ctx context.Context) (report, error) { return d.invalidate(ctx, table, columns) }
		args = nil
	default:
		return nil, misuse("unknown command %q", command)
	}
	switch {
	case len(args) > 0:
		return nil, misuse("%s takes no arguments", command)
	case command == "ddl":
		return ddl(opts)
	case opts.dialect != "":
		return nil, misuse("--dialect is only for ddl")
	}
	d, err := connect(ctx, opts.database)
	if err != nil {
		return nil, err
	}
	defer d.pool.Close()
	return act(d, ctx)
}

func parseScope(args []string) (table string, columns []string, err error) {
	if len(args) < 2 {
		return "", nil, misuse("invalidate needs a table and at least one column=value")
	}
	for _, condition := range args[1:] {
		column, _, ok := strings.Cut(condition, "=")
		if !ok || column == "" {
			return "", nil, misuse("%q is not of the form column=value", condition)
		}
		columns = append(columns, column)
	}
	return args[0], columns, nil
}

func ddl(opts options) (report, error) {
	server, known := servers[strings.ToLower(opts.dialect)]
	switch {
	case opts.dialect != "" && !known:
		return nil, misuse("unknown dialect %q: use postgres, mysql, mariadb or sqlite", opts.dialect)
	case opts.dialect == "" && opts.database == "":
		return nil, misuse("ddl needs --dialect or --database")
	case opts.dialect == "":
		var err error
		if server, err = serverOf(opts.database); err != nil {
			return nil, err
		}
	}
	return ddlReport{control.DDL(sqltext.Dialect{Server: server}, "") + ";"}, nil
}

func (d *database) status(ctx context.Context) (report, error) {
	view, err := d.peek(ctx)
	if err != nil {
		return nil, err
	}
	status := statusReport{Paused: view.Paused, Follower: followerOf(view), Tables: []tableStatus{}}
	for name, row := range view.Tables {
		indexes := append([]string{}, row.DescribeIndexes()...) // JSON has [] for none
		t := tableStatus{Name: control.DisplayName(name), State: view.State(name), Indexes: indexes}
		t.Followed, t.NotFollowed = view.Following.Describe(name)
		status.Tables = append(status.Tables, t)
	}
	slices.SortFunc(status.Tables, func(a, b tableStatus) int { return strings.Compare(a.Name, b.Name) })
	return status, nil
}

func (d *database) flush(ctx context.Context, names []string) (flushReport, error) {
	view, err := d.peek(ctx)
	if err != nil {
		return flushReport{}, err
	}
	if len(names) == 0 {
		flushed := []string{}
		for row := range view.Tables {
			flushed = append(flushed, control.DisplayName(row))
		}
		return reportFlush(ctx, flushed, d.admin.FlushAll(ctx))
	}
	// All names are checked first, so that a typing mistake changes nothing.
	var (
		targets []control.Target
		flushed []string
	)
	for _, name := range names {
		target, err := d.admin.Find(ctx, view, name)
		if err != nil {
			return flushReport{}, err
		}
		targets = append(targets, target)
		flushed = append(flushed, target.Name)
	}
	return reportFlush(ctx, flushed, d.admin.Flush(ctx, targets))
}

func reportFlush(ctx context.Context, flushed []string, err error) (flushReport, error) {
	if err != nil {
		return flushReport{}, err
	}
	slices.Sort(flushed)
	return flushReport{Flushed: slices.Compact(flushed)}, awaitApplications(ctx)
}

func (d *database) invalidate(ctx context.Context, name string, columns []string) (report, error) {
	view, err := d.peek(ctx)
	if err != nil {
		return nil, err
	}
	target, err := d.admin.Find(ctx, view, name)
	if err != nil {
		return nil, err
	}
	for _, column := range columns {
		if !hasColumn(target.Table, column) {
			return nil, fmt.Errorf("table %s has no column %q", target.Name, column)
		}
	}
	flushed, err := reportFlush(ctx, []string{target.Name}, d.admin.Flush(ctx, []control.Target{target}))
	flushed.Note = "The whole table was expired, because this command cannot reach the application's store."
	return flushed, err
}

func hasColumn(table *catalog.Table, typed string) bool {
	name := sqltext.ParseName(typed) // as in posts.id, where Schema is the table
	if table == nil || name.Schema != "" && !strings.EqualFold(name.Schema, table.Name.Table) {
		return false
	}
	isNamed := func(c *catalog.Column) bool { return strings.EqualFold(c.Name, name.Table) }
	return slices.ContainsFunc(table.Columns, isNamed)
}

func (d *database) pause(ctx context.Context) (report, error) {
	if err := d.admin.Pause(ctx); err != nil {
		return nil, err
	}
	return pauseReport{Paused: true}, awaitApplications(ctx)
}

func (d *database) resume(ctx context.Context) (report, error) {
	return pauseReport{Paused: false}, d.admin.Resume(ctx)
}
