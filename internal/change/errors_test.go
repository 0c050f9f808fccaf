package change

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

type serverError struct {
	Code, Message, Where string
	Position             int32
}

func (e *serverError) Error() string    { return e.Message }
func (e *serverError) SQLState() string { return e.Code }

func TestTheErrorOfALockingReadBecomesTheUpdates(t *testing.T) {
	const (
		read   = "SELECT id FROM t WHERE (id = $1) AND (size > $2) FOR NO KEY UPDATE"
		update = "UPDATE t SET é = $1, size = 0 WHERE id = $2 AND size > $3"
	)
	readOnly := &serverError{Code: readOnlyTransaction, Message: "cannot execute SELECT FOR NO KEY UPDATE here"}
	reword(fmt.Errorf("wrapped: %w", readOnly), read, update)
	require.Equal(t, &serverError{Code: readOnlyTransaction, Message: "cannot execute UPDATE here"}, readOnly)

	unknown := &serverError{Code: undefinedColumn, Position: int32(strings.Index(read, "size") + 1)}
	reword(unknown, read, update)
	require.Equal(t, "size > $3", string([]rune(update)[unknown.Position-1:]))
}

func TestARefusalFromATriggerIsNotRetried(t *testing.T) {
	require.True(t, IsRefusal(&serverError{Code: insufficientPrivilege}))
	require.False(t, IsRefusal(&serverError{Code: insufficientPrivilege, Where: "PL/pgSQL function check()"}))
	require.False(t, IsRefusal(&serverError{Code: "23505"}))
}

func TestOnlyKnownErrorsAreHarmless(t *testing.T) {
	for _, c := range []struct {
		server   sqltext.Server
		message  string
		harmless bool
	}{
		{sqltext.MySQL, "Error 1792 (25006): Cannot execute statement in a READ ONLY transaction", true},
		{sqltext.MySQL, "Error 1054: Unknown column", true},
		{sqltext.MySQL, "Error 1205 (HY000): Lock wait timeout exceeded", false},
		{sqltext.MySQL, "Error 1020 (HY000): Record has changed since last read", false},
		{sqltext.MySQL, "invalid connection", false},
		{sqltext.SQLite, `near "RETURNING": syntax error`, true},
		{sqltext.SQLite, "database or disk is full", false},
		{sqltext.Postgres, "failed to encode args[0]", true},
		{sqltext.Postgres, `ERROR: "no such column: x" (SQLSTATE P0001)`, false},
	} {
		require.Equal(t, c.harmless, isHarmless(c.server, errors.New(c.message)), c.message)
	}
}
