package testenv

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartPostgres starts a private PostgreSQL, for a test to kill and restart.
// Committed transactions survive both.
func StartPostgres(t testing.TB, extraArgs ...string) (*Server, Database) {
	t.Helper()
	return startPostgres(t, extraArgs, "initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
}

// StartStandby starts a hot standby that follows a server from [StartPostgres].
func StartStandby(t testing.TB, primary Database) (*Server, Database) {
	t.Helper()
	return startPostgres(t, nil, "pg_basebackup", "-d", primary.DSN, "--write-recovery-conf", "--checkpoint=fast")
}

// startPostgres serves the data directory that one of PostgreSQL's programs makes.
func startPostgres(t testing.TB, serverArgs []string, program string, args ...string) (*Server, Database) {
	t.Helper()
	bin := postgresBin(t)
	dir, owner := unprivilegedDir(t)
	create := exec.Command(filepath.Join(bin, program), append(args, "-D", "data", "--no-sync")...)
	create.Dir = dir
	create.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
	output, err := create.CombinedOutput()
	require.NoError(t, err, "%s", output)

	at := func(addr string) Database {
		return Database{Postgres, "postgres://postgres@" + addr + "/postgres?sslmode=disable"}
	}
	server := start(t, dir, launch{
		path: filepath.Join(bin, "postgres"),
		args: func(port int, _ string) []string {
			return append([]string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "",
				"-c", "fsync=off", "-c", "shared_buffers=16MB"}, serverArgs...)
		},
		// An immediate shutdown: like SIGKILL it needs crash recovery, but it
		// leaves no backends behind to block the restart.
		stop:  syscall.SIGQUIT,
		user:  owner,
		ready: func(addr string) error { return at(addr).exec("SELECT 1") },
	})
	return server, at(server.Addr)
}

func postgresBin(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path) // the other programs may have no link
		require.NoError(t, err)
		return filepath.Dir(path)
	}
	// Debian keeps the server's programs off the PATH.
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(paths) == 0 {
		Missing(t, "PostgreSQL is not installed")
	}
	return filepath.Dir(paths[len(paths)-1])
}

// unprivilegedDir returns a temporary directory, and the unprivileged user who owns it.
func unprivilegedDir(t testing.TB) (string, *syscall.Credential) {
	t.Helper()
	// Not t.TempDir, whose parent another user may be unable to enter.
	dir, err := os.MkdirTemp("", "kasket-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	owner := unprivileged(t)
	if owner != nil {
		require.NoError(t, os.Chown(dir, int(owner.Uid), int(owner.Gid)))
	}
	return dir, owner
}

// unprivileged returns the user to run as in place of root, whom PostgreSQL
// refuses, and nil for anyone else.
func unprivileged(t testing.TB) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	require.NoError(t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	require.NoError(t, err)
	gid, err := strconv.Atoi(nobody.Gid)
	require.NoError(t, err)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}
