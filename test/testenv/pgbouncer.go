package testenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const pgbouncerConfig = `[databases]
* = host=%s port=%s user=%s password='%s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
default_pool_size = %d
max_client_conn = 500
`

// StartPgbouncer returns a PostgreSQL database as reached through a private pgbouncer in
// transaction mode, which gives its clients the given number of connections in turn.
func StartPgbouncer(t testing.TB, database Database, connections int) Database {
	t.Helper()
	program := findProgram(t, "pgbouncer")
	dir, owner := unprivilegedDir(t)
	at := func(addr string) Database {
		pooled := database.Via(addr)
		u := pooled.url()
		options := u.Query()
		options.Set("sslmode", "disable")
		options.Set("default_query_exec_mode", "exec") // a prepared statement stays on one of the server's connections
		u.RawQuery = options.Encode()
		return Database{Postgres, u.String()}
	}
	server := start(t, dir, launch{
		path: program,
		args: func(port int, _ string) []string {
			u := database.url()
			password, _ := u.User.Password()
			config := fmt.Sprintf(pgbouncerConfig, u.Hostname(), cmp.Or(u.Port(), "5432"),
				u.User.Username(), cmp.Or(password, "none"), port, connections)
			path := filepath.Join(dir, "pgbouncer.ini")
			require.NoError(t, os.WriteFile(path, []byte(config), 0o644)) // only its owner can enter dir
			return []string{path}
		},
		stop:  syscall.SIGKILL,
		user:  owner,
		ready: func(addr string) error { return at(addr).exec("SELECT 1") },
	})
	return at(server.Addr)
}
