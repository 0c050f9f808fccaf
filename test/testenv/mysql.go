package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartMySQL starts a private server of the kind MySQL or MariaDB, for a test to
// configure, kill and restart. Committed transactions survive both.
func StartMySQL(t testing.TB, kind string, extraArgs ...string) (*Server, Database) {
	t.Helper()
	// Not t.TempDir, whose name may be too long for a socket.
	dir, err := os.MkdirTemp("", "kasket-mysql-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	options := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--skip-log-bin", "--performance-schema=0",
		"--tmpdir=" + dir, // a server that starts deletes the temporary tables that it finds there
		"--innodb-buffer-pool-size=32M", "--innodb-doublewrite=0", "--innodb-use-native-aio=0",
		"--innodb-flush-log-at-trx-commit=2", // enough when only the process dies
	}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}

	var program string
	var install *exec.Cmd
	if kind == MariaDB {
		program = findProgram(t, "mariadbd")
		options = append(options, "--innodb-log-file-size=16M")
		install = exec.Command(findProgram(t, "mariadb-install-db"), options...)
		install.Args = append(install.Args, "--auth-root-authentication-method=normal", "--skip-test-db")
	} else {
		program = findMySQL(t)
		options = append(options, "--innodb-redo-log-capacity=32M", "--mysqlx=0")
		install = exec.Command(program, options...)
		install.Args = append(install.Args, "--initialize-insecure")
	}
	output, err := install.CombinedOutput()
	require.NoError(t, err, "%s", output)

	at := func(addr, name string) Database {
		return Database{kind, "root@tcp(" + addr + ")/" + name + "?parseTime=true&charset=utf8mb4"}
	}
	server := start(t, dir, launch{
		path: program,
		args: func(port int, _ string) []string {
			return slices.Concat(options, extraArgs, []string{
				"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port), "--character-set-server=utf8mb4",
				"--socket=" + filepath.Join(dir, "socket"), "--pid-file=" + filepath.Join(dir, "pid"),
			})
		},
		stop:  syscall.SIGKILL,
		ready: func(addr string) error { return at(addr, "").exec("CREATE DATABASE IF NOT EXISTS app") },
	})
	return server, at(server.Addr, "app")
}

// findProgram also looks where Debian keeps servers, off an ordinary user's PATH.
func findProgram(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name+" is not installed")
	return ""
}

// findMySQL also looks where scripts/with-servers installs it, since Debian's mysqld is MariaDB.
func findMySQL(t testing.TB) string {
	t.Helper()
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	for _, path := range []string{"mysqld", filepath.Join(cache, "kasket", "mysql-8.4", "bin", "mysqld")} {
		version, err := exec.Command(path, "--version").Output()
		if err == nil && !strings.Contains(string(version), "MariaDB") {
			return path
		}
	}
	Missing(t, "MySQL is not installed")
	return ""
}
