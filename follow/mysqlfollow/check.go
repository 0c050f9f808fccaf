package mysqlfollow

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"

	"github.com/kasket-go/kasket/follow"
)

const (
	enableBinlog = "-- Start the server with --log-bin and --binlog-format=ROW."
	setRowFormat = "SET GLOBAL binlog_format = 'ROW'; -- and in the server's configuration"
)

func allowReplication(user string) string {
	return "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + user + ";"
}

// needs returns the error for a missing setting or right.
func needs(problem, sql string) error { return fmt.Errorf("%s. Run:\n%s", problem, sql) }

func (s *stream) Setup(ctx context.Context, _ []follow.Table) (string, error) {
	user, err := s.User(ctx)
	return strings.Join([]string{
		enableBinlog, setRowFormat, allowReplication(user),
		"GRANT SELECT ON " + quote(s.control.Schema) + ".* TO " + user + ";",
	}, "\n"), err
}

// Teardown has nothing to remove.
func (*stream) Teardown(context.Context) error { return nil }

func (s *stream) Check(ctx context.Context) error {
	var (
		logs, ordered, autocommit bool
		format                    string
	)
	// MariaDB always commits in order, and skips that comment.
	err := s.db.QueryRowContext(ctx, "SELECT @@log_bin, @@global.binlog_format, @@autocommit, "+
		"1 /*!50700 AND @@binlog_order_commits */").Scan(&logs, &format, &autocommit, &ordered)
	switch {
	case err != nil:
		return err
	case !logs:
		return errors.New("the server has no binlog; start it with --log-bin and --binlog-format=ROW")
	case format != "ROW":
		return needs("binlog_format is "+format, setRowFormat)
	case !ordered:
		return needs("binlog_order_commits is off", "SET PERSIST binlog_order_commits = ON;")
	case !autocommit:
		return errors.New("the connections have autocommit=0; set autocommit=1 in the DSN")
	}
	// Only trying tells of rights that come through roles.
	trial, err := s.openBinlog(ctx)
	if err != nil {
		return s.explain(ctx, err)
	}
	trial.close()
	if whyNot := s.filter.whyNot(s.control.Schema); whyNot != "" {
		return errors.New(whyNot)
	}
	return nil
}

// explain adds the SQL to an error that is for want of a right.
func (s *stream) explain(ctx context.Context, err error) error {
	if code := codeOf(err); code != gomysql.ER_SPECIFIC_ACCESS_DENIED_ERROR && code != gomysql.ER_ACCESS_DENIED_ERROR {
		return err
	}
	user, unknown := s.User(ctx)
	if unknown != nil {
		return err
	}
	return needs("the user may not read the binlog", allowReplication(user))
}

// codeOf returns the number of a server's error, from either client, or zero.
func codeOf(err error) uint16 {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return refusal.Number
	}
	if refusal, ok := errors.AsType[*gomysql.MyError](err); ok {
		return refusal.Code
	}
	return 0
}

// filter holds the server's binlog-do-db and binlog-ignore-db, each separated by commas.
type filter struct{ only, ignored string }

func (f filter) whyNot(schema string) string {
	lists := func(list string) bool { return slices.Contains(strings.Split(list, ","), schema) }
	if f.only != "" && !lists(f.only) || f.only == "" && lists(f.ignored) {
		return "the binlog leaves out " + quote(schema) + "; change the server's binlog-do-db or binlog-ignore-db"
	}
	return ""
}

// readStatus returns where the binlog ends, and what it leaves out.
func readStatus(ctx context.Context, db *sql.DB) (end gomysql.Position, f filter, err error) {
	rows, err := db.QueryContext(ctx, "SHOW BINARY LOG STATUS")
	if codeOf(err) == gomysql.ER_PARSE_ERROR {
		rows, err = db.QueryContext(ctx, "SHOW MASTER STATUS") // MariaDB, and MySQL before 8.2
	}
	if err != nil {
		return end, f, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil || !rows.Next() {
		return end, f, errors.Join(errors.New("the server does not say where its binlog ends"), err, rows.Err())
	}
	fields := []any{&end.Name, &end.Pos, &f.only, &f.ignored}
	for len(fields) < len(columns) {
		fields = append(fields, new(sql.RawBytes))
	}
	err = rows.Scan(fields...)
	return end, f, err
}
