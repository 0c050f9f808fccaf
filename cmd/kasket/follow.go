package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/follow/mysqlfollow"
	"github.com/kasket-go/kasket/follow/pgfollow"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/lead"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memcachestore"
	"github.com/kasket-go/kasket/store/redisstore"
)

func sourceOf(url string) (follow.Source, error) {
	server, err := serverOf(url)
	switch {
	case err != nil:
		return nil, err
	case server == sqltext.SQLite:
		return nil, misuse("SQLite has no log of changes to follow")
	case server == sqltext.Postgres:
		u, err := parseServerURL(url)
		if err != nil {
			return nil, err
		}
		return pgfollow.New(u.String()), nil
	}
	config, err := mysqlConfig(url)
	if err != nil {
		return nil, err
	}
	return mysqlfollow.New(config.FormatDSN()), nil
}

func openStore(url string) (store.Store, error) {
	switch {
	case url == "":
		return nil, misuse("follow needs the store that the applications share: use --store or KASKET_STORE_URL")
	case strings.HasPrefix(strings.ToLower(url), "memcached://"):
		return memcachestore.Open(url)
	}
	return redisstore.Open(url)
}

// keepFollowing is a process with Config.Follow and nothing else to do. Unlike the other commands, it registers.
func keepFollowing(ctx context.Context, opts options, stdout io.Writer) error {
	source, err := sourceOf(opts.database)
	if err != nil {
		return err
	}
	shared, err := openStore(opts.store)
	if err != nil {
		return usageError{err}
	}
	defer shared.Close()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	connecting, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()
	d, err := connect(connecting, opts.database)
	if err != nil {
		return err
	}
	defer d.pool.Close()

	dialector := postgres.New(postgres.Config{Conn: d.pool})
	if source.Dialect() == "mysql" {
		dialector = mysql.New(mysql.Config{Conn: d.pool})
	}
	journal := journal{out: log.New(stdout, "", 0), json: opts.json}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: journal})
	if err != nil {
		return err
	}
	cache := kasket.Plugin(kasket.Config{Store: shared, Namespace: opts.namespace, Follow: source})
	if err := db.Use(cache); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "kasket: Config.Follow: "))
	}
	defer cache.Close()
	for last := ""; tasks.Sleep(ctx, control.ViewTTL/2); {
		if state := stateOf(ctx, cache); state != last && ctx.Err() == nil {
			journal.write(state)
			last = state
		}
	}
	return nil
}

func stateOf(ctx context.Context, cache *kasket.Cache) string {
	ctx, cancel := context.WithTimeout(ctx, control.MaxLag)
	defer cancel()
	status, err := cache.Status(ctx)
	switch f := status.Follower; {
	case err != nil:
		return err.Error()
	case f.Err != nil:
		return f.Err.Error()
	case f.Behind:
		return "nothing is cached until a follower has caught up"
	case f.Leading:
		return "leading"
	default:
		return "standing by while " + f.Leader + " leads"
	}
}

// journal prints a line for each change of state. As GORM's logger it also gets the plugin's warnings.
type journal struct {
	out  *log.Logger
	json bool
}

func (j journal) write(message string) {
	now := time.Now().Format(time.RFC3339)
	if j.json {
		line, _ := json.Marshal(map[string]string{"time": now, "message": message}) // strings always encode
		j.out.Println(string(line))
	} else {
		j.out.Println(now, message)
	}
}

func (j journal) Warn(_ context.Context, format string, args ...any) {
	j.write(fmt.Sprintf(format, args...))
}
func (j journal) LogMode(logger.LogLevel) logger.Interface                      { return j }
func (journal) Info(context.Context, string, ...any)                            {}
func (journal) Error(context.Context, string, ...any)                           {}
func (journal) Trace(context.Context, time.Time, func() (string, int64), error) {}

func (d *database) openStream() (follow.Stream, error) {
	source, err := sourceOf(d.url)
	if err != nil {
		return nil, err
	}
	return source.Open(follow.Table{Schema: d.table.Schema, Name: control.TableName})
}

// setup returns the SQL for the tables that have been cached so far.
func (d *database) setup(ctx context.Context) (report, error) {
	stream, err := d.openStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	view, err := d.peek(ctx)
	if err != nil {
		return nil, err
	}
	sql, err := stream.Setup(ctx, lead.TablesOf(&d.admin.Names, slices.Collect(maps.Keys(view.Tables))))
	if err != nil {
		return nil, err
	}
	user, err := stream.User(ctx)
	return setupReport{sql + "\n" + d.table.GrantSQL(user)}, err
}

func (d *database) endFollowing(ctx context.Context) (report, error) {
	stream, err := d.openStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	// A follower that has only just been stopped still seems to keep up.
	for attempt := 1; ; attempt++ {
		view, err := d.peek(ctx)
		if err != nil {
			return nil, err
		}
		if !view.Following.KeepsUp(clock.Now()) {
			break
		}
		if attempt == 2 {
			return nil, fmt.Errorf("%s is following; first stop it, and remove Config.Follow from every process",
				view.Following.Beat.Leader)
		}
		tasks.Sleep(ctx, control.MaxLag)
	}
	if err := d.table.EndFollowing(ctx, d.pool); err != nil {
		return nil, err
	}
	if err := stream.Teardown(ctx); err != nil {
		return nil, fmt.Errorf("following is off, but %w", err)
	}
	return offReport{}, awaitApplications(ctx)
}

func followerOf(view *control.View) *followerStatus {
	following := &view.Following
	if !following.IsOn() {
		return nil
	}
	status := &followerStatus{Leader: following.Beat.Leader, Behind: !following.KeepsUp(clock.Now())}
	if lag, known := following.Lag(); known {
		status.LagSeconds = lag.Seconds()
	}
	return status
}
