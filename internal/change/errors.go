package change

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// This file judges the errors of the SQL that is added to a write. One that
// nothing here matches may have ended the transaction.

var (
	// unsent matches the refusal of an argument by the driver. The write will report it, under its own position.
	unsent = regexp.MustCompile(`^(sql: converting argument|failed to encode args)`)

	// mysqlReadErrors matches what else fails a query alone: the classes of bad data, of a read-only transaction
	// and of bad statements, then clashing collations, a read-only server, and the time limit that only queries
	// have. A lock wait that timed out is not among them, since the write would wait once more.
	mysqlReadErrors = regexp.MustCompile(`^Error (\d+ \((21|22|25|42)|(1267|1270|1271|1290|3024)\b)`)
)

// IsUnsent reports whether the driver has refused an argument, and so sent nothing.
func IsUnsent(err error) bool { return unsent.MatchString(err.Error()) }

// isHarmless reports whether the write should go ahead after a read beside it failed with err.
func isHarmless(server sqltext.Server, err error) bool {
	if catalog.IsRejection(server, err) || IsUnsent(err) {
		return true
	}
	return server == sqltext.MySQL && mysqlReadErrors.MatchString(err.Error())
}

// PostgreSQL's error codes.
const (
	notSupported          = "0A000"
	readOnlyTransaction   = "25006"
	transactionAborted    = "25P02"
	insufficientPrivilege = "42501"
	syntaxError           = "42601"
	undefinedColumn       = "42703"
)

// postgresError is an error from the server, as pgx and lib/pq give it.
type postgresError interface {
	error
	SQLState() string
}

// postgresField returns a field of the server's error. It is not valid unless it exists and is of the given kind.
func postgresField(err error, name string, kind reflect.Kind) reflect.Value {
	var failure postgresError
	if !errors.As(err, &failure) {
		return reflect.Value{}
	}
	fields := reflect.Indirect(reflect.ValueOf(failure))
	if fields.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field := fields.FieldByName(name)
	if field.Kind() != kind || !field.CanSet() {
		return reflect.Value{}
	}
	return field
}

// IsRefusal reports whether PostgreSQL refused a statement for a reason that may lie in the added SQL.
func IsRefusal(err error) bool {
	if where := postgresField(err, "Where", reflect.String); where.IsValid() && where.String() != "" {
		return false // it comes from a trigger or function, so the statement ran
	}
	refusals := []string{notSupported, insufficientPrivilege, syntaxError, undefinedColumn}
	return slices.Contains(refusals, catalog.SQLState(err))
}

var lockingRead = regexp.MustCompile(`SELECT( FOR NO KEY UPDATE)?`)

// reword makes the error of a PostgreSQL locking read into that of the update that it went before.
// The update would have failed for the same cause, but cannot be sent now that the transaction is aborted.
func reword(err error, read, update string) {
	message := postgresField(err, "Message", reflect.String)
	if message.IsValid() && catalog.SQLState(err) == readOnlyTransaction {
		message.SetString(lockingRead.ReplaceAllString(message.String(), "UPDATE"))
	}
	if where := postgresField(err, "Where", reflect.String); where.IsValid() {
		where.SetString(strings.Replace(where.String(), "while locking tuple", "while updating tuple", 1))
	}
	if position := postgresField(err, "Position", reflect.Int32); position.IsValid() {
		position.SetInt(int64(movePosition(int(position.Int()), read, update)))
	}
}

// movePosition returns where to has the text that from has at a position. Positions count
// characters from 1, and 0 is none. The longest match wins, and then the last, as WHERE comes last.
func movePosition(position int, from, to string) int {
	characters := []rune(from)
	if position < 1 || position > len(characters) {
		return 0
	}
	const enough = 64
	text := characters[position-1:]
	for length := min(len(text), enough); length > 0; length-- {
		if at := strings.LastIndex(to, string(text[:length])); at >= 0 {
			return utf8.RuneCountInString(to[:at]) + 1
		}
	}
	return 0
}

// StartAgain replaces a PostgreSQL transaction that such a refusal has aborted by one like it.
func StartAgain(ctx context.Context, tx gorm.ConnPool) (started bool) {
	_, err := tx.ExecContext(ctx, "ROLLBACK AND CHAIN")
	return err == nil
}
