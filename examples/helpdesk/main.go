// Helpdesk is a small multi-tenant service that uses kasket. See README.md.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/libtnb/sqlite"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:8080", "`address` to listen on")
	postgresURL := flag.String("postgres", "", "`URL` of PostgreSQL (default: a temporary SQLite file)")
	redisURL := flag.String("redis", "", "`URL` of Redis (default: cache in this process)")
	flag.Parse()

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, listener, *postgresURL, *redisURL); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, listener net.Listener, postgresURL, redisURL string) error {
	defer listener.Close()
	dialector := postgres.Open(postgresURL)
	if postgresURL == "" {
		dir, err := os.MkdirTemp("", "helpdesk-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		path := filepath.Join(dir, "helpdesk.db")
		dialector = sqlite.Open(path + "?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)&_txlock=immediate")
		log.Printf("database: sqlite:%s", path)
	}
	db, err := gorm.Open(dialector, &gorm.Config{
		Logger: logger.New(log.Default(), logger.Config{LogLevel: logger.Warn, IgnoreRecordNotFoundError: true}),
	})
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := migrate(db); err != nil {
		return err
	}

	var cfg kasket.Config
	if redisURL != "" {
		redis, err := redisstore.Open(redisURL)
		if err != nil {
			return err
		}
		defer redis.Close()
		cfg.Store = redis
	}
	cache := newCache(cfg)
	if err := db.Use(cache); err != nil {
		return err
	}
	defer cache.Close()

	if err := seed(db); err != nil {
		return err
	}
	mux := routes(db)
	addDebugRoutes(mux, cache)
	log.Printf("try: curl -H 'Host: acme.localhost' -H 'Authorization: Bearer ada-acme' http://%s/tickets/1",
		listener.Addr())
	return serve(ctx, listener, mux)
}

// serve lets requests finish before it returns, and so before the cache closes.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
