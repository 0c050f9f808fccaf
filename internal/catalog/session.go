package catalog

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Session is what a connection's settings make of a query.
type Session struct {
	Dialect sqltext.Dialect
	// Database is the database's name, which a failover keeps.
	Database string
	// Instance tells one server from another, and changes when it restarts or recovers from a crash.
	Instance string
	// Path lists the schemas where bare names are looked up, separated by newlines.
	Path string
	// Settings holds the user and the settings that change a query's rows.
	Settings string
	// MariaDB is set if the MySQL server is MariaDB.
	MariaDB bool
	// Transient is set for an in-memory database, which no other process can reach.
	Transient bool
	// Unsuitable says why nothing may be cached through this session, and what to change.
	Unsuitable string
	// ReadOnly is set on a standby or replica, where nothing can be written.
	ReadOnly bool
	// ManualCommit is set under MySQL's autocommit=0.
	ManualCommit bool
	// SystemColumns is set if queries may use PostgreSQL's xmax and ctid.
	SystemColumns bool
	// CutsResults is set under MySQL's sql_select_limit.
	CutsResults bool
	// AutoIsNull is set if IS NULL finds the row that the connection has just inserted, under MySQL's sql_auto_is_null.
	AutoIsNull bool

	user     string
	caseless bool
	// charset is empty where text always arrives as it was sent.
	charset string
}

var errNoSession = errors.New("reading the catalog: the server did not describe the session")

// ReadSession returns the settings of a connection, and the server's id for it.
func ReadSession(ctx context.Context, q Querier, server sqltext.Server) (s Session, connection string, err error) {
	err = servers[server].sessionQuery().read(ctx, q, func(row []string) {
		s = parseSession(server, row)
		connection = row[1]
	})
	if err == nil && connection == "" {
		err = errNoSession
	}
	return s, connection, err
}

// unsuitable lists the flags of a session that rule caching out.
var unsuitable = []struct{ flag, why string }{
	{"replica", "the server is a standby or a read-only replica, which may lag: connect to the primary"},
	{"manual", "autocommit is off, so every read is inside a transaction: set autocommit=1"},
	{"READ-UNCOMMITTED", "the isolation level is READ UNCOMMITTED: use READ COMMITTED or a stricter one"},
	{"read_uncommitted", "PRAGMA read_uncommitted is on: turn it off"},
}

// parseSession reads a row of: kind, connection id, database, instance, path, settings, flags, charset, user.
// The clock comes last, and is no part of a Session.
func parseSession(server sqltext.Server, row []string) Session {
	flags := row[6]
	s := Session{
		Dialect: sqltext.Dialect{
			Server:     server,
			Backslash:  !hasWord(flags, "NO_BACKSLASH_ESCAPES"),
			ANSIQuotes: hasWord(flags, "ANSI_QUOTES"),
			TightNot:   hasWord(flags, "HIGH_NOT_PRECEDENCE"),
		},
		Database:      row[2],
		Instance:      row[3],
		Path:          row[4],
		Settings:      row[5],
		MariaDB:       hasWord(flags, "MariaDB"),
		Transient:     hasWord(flags, "transient"),
		ReadOnly:      hasWord(flags, "replica"),
		ManualCommit:  hasWord(flags, "manual"),
		SystemColumns: hasWord(flags, "xmax"),
		CutsResults:   hasWord(flags, "cuts"),
		AutoIsNull:    hasWord(flags, "auto_is_null"),
		caseless:      hasWord(flags, "caseless"),
		charset:       row[7],
		user:          row[8],
	}
	for _, u := range unsuitable {
		if hasWord(flags, u.flag) {
			s.Unsuitable = u.why
			break
		}
	}
	return s
}

// LiveConnections returns those of the ids from [ReadSession] whose connections still exist.
func LiveConnections(ctx context.Context, q Querier, server sqltext.Server, ids []string) ([]string, error) {
	text := servers[server].traits().connectionsQuery
	if text == "" || len(ids) == 0 {
		return ids, nil
	}
	live := map[string]bool{}
	if err := (query{text: text}).read(ctx, q, func(row []string) { live[row[0]] = true }); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !live[id] }), nil
}

// OpenTransactions names the database's transactions that have written and not ended.
// q must be a transaction, which the caller then rolls back.
func OpenTransactions(ctx context.Context, q Querier, server sqltext.Server) ([]string, error) {
	return servers[server].openTransactions(ctx, q)
}

// Schemas returns the schemas of Path, in order.
func (s *Session) Schemas() []string { return slices.Collect(s.eachSchema()) }

func (s *Session) eachSchema() iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range strings.SplitSeq(s.Path, "\n") {
			if name != "" && !yield(s.canonical(name)) {
				return
			}
		}
	}
}

// canonical returns the spelling under which the server files a name.
func (s *Session) canonical(name string) string {
	t := s.traits()
	switch {
	case s.caseless:
		return t.lower(name)
	case t.longestName > 0 && len(name) > t.longestName:
		return strings.ToValidUTF8(name[:t.longestName], "")
	}
	return name
}

// describesLike reports whether tables that were described under other hold for s.
func (s *Session) describesLike(other *Session) bool {
	return s.Dialect == other.Dialect && s.MariaDB == other.MariaDB &&
		s.charset == other.charset && s.caseless == other.caseless
}
