package pgfollow

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/kasket-go/kasket/follow"
)

const (
	// deposeAfter is how long the server keeps the slot of a leader that is frozen or cut off.
	deposeAfter    = "5s"
	statusInterval = 500 * time.Millisecond
)

// startReplication waits for the transactions that are writing, as the creation of any slot does.
func (s *stream) startReplication(ctx context.Context, slot string) (err error) {
	config := s.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["bytea_output"] = "hex"
	config.RuntimeParams["statement_timeout"] = "0"
	config.RuntimeParams["lock_timeout"] = "0"
	if s.conn, err = pgconn.ConnectConfig(ctx, config); err != nil {
		return err
	}
	const timeouts = "SELECT set_config(name, '" + deposeAfter + "', false) FROM pg_settings " +
		"WHERE name IN ('wal_sender_timeout', 'idle_session_timeout') AND context = 'user'"
	create := "CREATE_REPLICATION_SLOT " + slot + " TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT"
	for _, command := range []string{timeouts, create} {
		if err := s.conn.Exec(ctx, command).Close(); err != nil {
			return err
		}
	}
	s.conn.Frontend().Send(&pgproto3.Query{String: fmt.Sprintf(
		"START_REPLICATION SLOT %s LOGICAL 0/0 (proto_version '1', publication_names '%s')",
		slot, strings.ReplaceAll(s.publication.quoted(), "'", "''"))})
	return s.conn.Frontend().Flush()
}

func (s *stream) Read(ctx context.Context, sink follow.Sink) error {
	ctx, end := context.WithCancelCause(ctx)
	// Watching the context for each message would cost more than decoding it.
	context.AfterFunc(ctx, func() { _ = s.conn.Conn().Close() })
	var reporter sync.WaitGroup
	reporter.Go(func() { end(s.keepReporting(ctx)) })
	end(s.receive(newDecoder(sink, s.publication)))
	reporter.Wait()
	return context.Cause(ctx)
}

var errEnded = errors.New("the server has ended the stream")

func (s *stream) receive(d *decoder) error {
	for {
		message, err := s.conn.Frontend().Receive()
		if err != nil {
			return fmt.Errorf("reading the stream: %w", err)
		}
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return errEnded
		case *pgproto3.CopyData:
			if err := s.handle(d, &fields{rest: m.Data}); err != nil {
				return err
			}
		}
	}
}

func (s *stream) handle(d *decoder, f *fields) error {
	const keepalive, data = 'k', 'w'
	kind, position := f.byte(), f.uint64()
	if kind == keepalive || kind == data {
		s.received.Store(max(s.received.Load(), position))
	}
	if kind != data {
		return nil
	}
	f.take(16) // the end of the WAL, and the time
	return d.decode(f)
}

// keepReporting lets the server free the WAL that has been read. A stream is never resumed, so that is safe at once.
func (s *stream) keepReporting(ctx context.Context) error {
	ticks := time.NewTicker(statusInterval)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks.C:
		}
		// The setting can change at any time, and no commit that waits under it may be confirmed.
		position := s.received.Load()
		if err := s.checkStandbyNames(ctx); err != nil {
			return err
		}
		status := []byte{'r'}
		for _, field := range []uint64{position, position, position, postgresTime()} { // written, flushed, applied
			status = binary.BigEndian.AppendUint64(status, field)
		}
		const noReply = 0
		message, err := (&pgproto3.CopyData{Data: append(status, noReply)}).Encode(nil)
		if err != nil {
			return err
		}
		if _, err := s.conn.Conn().Write(message); err != nil {
			return fmt.Errorf("answering the stream: %w", err)
		}
	}
}

func postgresTime() uint64 {
	return uint64(time.Since(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)).Microseconds())
}
