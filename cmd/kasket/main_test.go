package main

import (
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

// shell runs the command in an environment.
type shell struct {
	t   *testing.T
	env map[string]string
}

func shellAt(t *testing.T, d testenv.Database) shell {
	return shell{t, map[string]string{"DATABASE_URL": urlOf(t, d)}}
}

func urlOf(t *testing.T, d testenv.Database) string {
	if d.DriverName() != "mysql" {
		return d.DSN
	}
	config, err := mysql.ParseDSN(d.DSN)
	require.NoError(t, err)
	user := url.UserPassword(config.User, config.Passwd)
	u := url.URL{Scheme: d.Kind, User: user, Host: config.Addr, Path: config.DBName}
	return u.String() + "?charset=utf8mb4,utf8&parseTime=true"
}

// exits checks the exit status, and returns the one stream that should have output.
func (s shell) exits(want int, args ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	code := run(s.t.Context(), args, func(name string) string { return s.env[name] }, &stdout, &stderr)
	require.Equal(s.t, want, code, "%q: %s%s", args, &stdout, &stderr)
	if code == exitOK {
		require.Empty(s.t, stderr.String())
		return stdout.String()
	}
	require.Empty(s.t, stdout.String())
	return stderr.String()
}

func (s shell) ok(args ...string) string {
	s.t.Helper()
	return s.exits(exitOK, args...)
}

func TestHelp(t *testing.T) {
	sh := shell{t: t}
	require.Equal(t, usage, sh.exits(exitUsage))
	for _, args := range []string{"help", "-h", "--help", "flush --help"} {
		require.Equal(t, usage, sh.ok(strings.Fields(args)...))
	}
}

func TestMistakesInUsage(t *testing.T) {
	for args, want := range map[string]string{
		"--json":                            "no command",
		"flsh":                              `unknown command "flsh"`,
		"status --jsn":                      "--jsn",
		"status --database":                 "needs an argument",
		"status --timeout 0s":               "positive",
		"status":                            "KASKET_DATABASE_URL",
		"status --dialect mysql":            "only for ddl",
		"pause posts":                       "takes no arguments",
		"invalidate posts":                  "column=value",
		"invalidate posts id":               `"id" is not`,
		"invalidate posts =1":               `"=1" is not`,
		"ddl":                               "--dialect",
		"ddl --dialect oracle":              `"oracle"`,
		"status --database app.db":          "must start with",
		"status --database sqlite:":         "must name a file",
		"status --database sqlite::memory:": "must name a file",
	} {
		require.Contains(t, shell{t: t}.exits(exitUsage, strings.Fields(args)...), want)
	}
}

func TestTheFlagBeatsTheVariables(t *testing.T) {
	sh := shell{t, map[string]string{"DATABASE_URL": "sqlite:third.db"}}
	require.Contains(t, sh.exits(exitFailure, "status"), "third.db")
	sh.env["KASKET_DATABASE_URL"] = "sqlite:second.db"
	require.Contains(t, sh.exits(exitFailure, "status"), "second.db")
	require.Contains(t, sh.exits(exitFailure, "status", "--database", "sqlite:first.db"), "first.db")
	require.Contains(t, sh.exits(exitFailure, "--database=sqlite:first.db", "status"), "first.db")
}

func TestSQLiteFilesAreFoundButNeverCreated(t *testing.T) {
	dir, sh := t.TempDir(), shell{t: t}
	t.Chdir(dir)
	path := filepath.Join(dir, "my app.db")
	urls := []string{
		"sqlite:my app.db", "sqlite://my app.db", "sqlite:" + path, "sqlite://" + path,
		"file:my%20app.db?mode=rwc", "file://" + path,
	}
	for _, u := range urls {
		require.Contains(t, sh.exits(exitFailure, "pause", "--database", u), "my app.db")
		require.NoFileExists(t, path)
	}
	db := testenv.Database{Kind: testenv.SQLite, DSN: path}.Open(t, nil)
	require.NoError(t, db.Exec(sh.ok("ddl", "--dialect", "sqlite")).Error)
	for _, u := range urls {
		require.Equal(t, "No table has been cached yet.\n", sh.ok("status", "--database", u))
	}
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	// The proxy's port refuses connections.
	closed := testenv.NewProxy(t, "")
	closed.Cut()
	sh, at := shell{t: t}, "@"+closed.Addr+"/app"
	for _, scheme := range []string{"postgres", "mysql", "oracle"} {
		for _, rest := range []string{
			"me:hunter2" + at,
			"me:hunter2" + at + "?sslmode=bad&tls=bad",
			"me" + at + "?password=hunter2&sslmode=bad",
			"me:hunter2%zz" + at,
			"me:hunter2 hunter2" + at,
			"me:hunter2/hunter2" + at,
			closed.Addr + "/hunter2" + at,
			closed.Addr + "?hunter2" + at,
			closed.Addr + "#hunter2" + at,
		} {
			u := scheme + "://" + rest
			for _, args := range [][]string{
				{"status", "--database", u}, {u}, {"-database=" + u}, {"--timeout", u}, {"ddl", "--dialect", u},
			} {
				var out strings.Builder
				require.NotZero(t, run(t.Context(), args, func(string) string { return "" }, &out, &out))
				require.NotContains(t, out.String(), "hunter2", args)
			}
		}
	}
	require.NotContains(t, sh.exits(exitUsage, "me:hunter2@tcp("+closed.Addr+")/app"), "hunter2")
	require.Contains(t, sh.exits(exitFailure, "status", "--database", "postgresql://me:hunter2"+at), "cannot connect")
	require.Contains(t, sh.exits(exitUsage, "status", "--database", "mysql://me@"+closed.Addr), "name of a database")
}

func TestAStalledDatabaseTimesOut(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{testenv.Postgres, testenv.MariaDB} {
		t.Run(kind, func(t *testing.T) {
			d := testenv.NewDatabase(t, kind)
			proxy := testenv.NewProxy(t, d.Addr())
			proxy.Stall()
			output := shellAt(t, d.Via(proxy.Addr)).exits(exitFailure, "status", "--timeout", "100ms")
			require.Contains(t, output, "gave up after 100ms")
		})
	}
}
