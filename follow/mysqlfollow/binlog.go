package mysqlfollow

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/kasket-go/kasket/follow"
)

// binlog is one connection that reads the binlog.
type binlog struct {
	syncer *replication.BinlogSyncer
	events *replication.BinlogStreamer
	conn   net.Conn
}

// openBinlog starts at the present end.
func (s *stream) openBinlog(ctx context.Context) (*binlog, error) {
	var version string
	if err := s.db.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version); err != nil {
		return nil, err
	}
	flavor := gomysql.MySQLFlavor
	if strings.Contains(version, "MariaDB") {
		flavor = gomysql.MariaDBFlavor
	}
	end, filter, err := readStatus(ctx, s.db)
	if err != nil {
		return nil, err
	}
	s.filter = filter
	b := new(binlog)
	if b.conn, err = new(net.Dialer).DialContext(ctx, s.config.Net, s.config.Addr); err != nil {
		return nil, err
	}
	b.syncer = replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// A replica with the same ID would be disconnected, and people choose low ones.
		ServerID: 1<<31 + rand.Uint32N(1<<31),
		Flavor:   flavor, Host: s.config.Addr, User: s.config.User, Password: s.config.Passwd,
		TLSConfig: s.tlsConfig(ctx), Dialer: dialOnce(b.conn), Logger: slog.New(slog.DiscardHandler),
		DisableRetrySync:    true,        // it would hide a gap
		HeartbeatPeriod:     time.Second, // so that the server notices when the connection is gone
		EventCacheCount:     16,
		RowsEventDecodeFunc: s.decodeIfWatched,
	})
	stop := context.AfterFunc(ctx, func() { _ = b.conn.Close() })
	defer stop()
	if b.events, err = b.syncer.StartSync(end); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// tlsConfig returns that of the DSN. With tls=preferred it does as the driver has done.
func (s *stream) tlsConfig(ctx context.Context) *tls.Config {
	if s.config.AllowFallbackToPlaintext {
		var name, cipher string
		err := s.db.QueryRowContext(ctx, "SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(&name, &cipher)
		if err == nil && cipher == "" {
			return nil
		}
	}
	return s.config.TLS
}

// dialOnce keeps the syncer from connecting again as it closes. It would kill its
// old connection by its ID, which after a restart of the server is someone else's.
func dialOnce(conn net.Conn) func(context.Context, string, string) (net.Conn, error) {
	unused := make(chan net.Conn, 1)
	unused <- conn
	return func(context.Context, string, string) (net.Conn, error) {
		select {
		case conn := <-unused:
			return conn, nil
		default:
			return nil, net.ErrClosed
		}
	}
}

// decodeIfWatched spares the work of decoding the rows of other applications.
func (s *stream) decodeIfWatched(e *replication.RowsEvent, data []byte) error {
	start, err := e.DecodeHeader(data)
	if err != nil || !s.schemas.isWatched(string(e.Table.Schema)) {
		return err
	}
	if e.DecodeData(start, data) != nil {
		e.Rows = nil // so any row may have changed
	}
	return nil
}

func (b *binlog) close() {
	_ = b.conn.Close()
	b.syncer.Close()
}

func (s *stream) Read(ctx context.Context, sink follow.Sink) error {
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer cancel()
	keeper.Go(func() { s.keepLock(ctx) })
	r := newReader(sink, s.db, s.schemas)
	for {
		e, err := s.binlog.events.GetEvent(ctx)
		if undecoded, ok := errors.AsType[*replication.EventError](err); ok {
			// Its own text quotes the event, with any values.
			return fmt.Errorf("the binlog has a %v that cannot be decoded", undecoded.Header.EventType)
		}
		if err != nil {
			return fmt.Errorf("reading the binlog: %w", err)
		}
		if err := r.read(ctx, e); err != nil {
			return err
		}
	}
}
