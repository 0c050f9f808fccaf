package catalog

import (
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// This file says what a driver's error means. kasket links no driver, so it goes by codes and texts.

// SQLState returns the code of an error from PostgreSQL, as pgx and lib/pq give it, or "".
func SQLState(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return postgres.SQLState()
	}
	return ""
}

func matches(pattern *regexp.Regexp, err error) bool {
	return err != nil && pattern != nil && pattern.MatchString(err.Error())
}

// IsAnswer reports whether err is the server's own verdict, so that the statement is over.
func IsAnswer(server sqltext.Server, err error) bool {
	if state := SQLState(err); state != "" {
		return !strings.HasPrefix(state, "08") // a proxy says so when it has lost the server
	}
	t := servers[server].traits()
	if t.inProcess {
		return !errors.As(err, new(net.Error)) && !errors.Is(err, context.Canceled)
	}
	return matches(t.answers, err)
}

// IsRejection reports whether a statement failed before it ran, for an unknown name, bad
// syntax or a missing right, and left its transaction as it was.
func IsRejection(server sqltext.Server, err error) bool {
	return matches(servers[server].traits().rejections, err)
}

// MayEndTransaction reports whether the server may have rolled back on err, and so commits later
// statements one by one. A row that violates a constraint or does not fit undoes only its statement.
func MayEndTransaction(server sqltext.Server, err error) bool {
	t := servers[server].traits()
	return !t.errorsAbort && !matches(t.rejections, err) && !matches(t.violations, err)
}

// IsDenied reports whether err says that the user may not change a table.
func IsDenied(err error) bool {
	const insufficientPrivilege, readOnlyTransaction = "42501", "25006"
	state := SQLState(err)
	return state == insufficientPrivilege || state == readOnlyTransaction ||
		slices.ContainsFunc(servers[:], func(s server) bool { return matches(s.traits().denials, err) })
}

// IsUnknownColumn reports whether PostgreSQL has failed a statement for naming a column that is not there.
func IsUnknownColumn(err error) bool { return SQLState(err) == "42703" }

// IsSerializationFailure reports whether PostgreSQL has failed an update because it met another.
func IsSerializationFailure(err error) bool { return SQLState(err) == "40001" }
