package faulttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

// lastRelease is the commit that applications may still be running when they deploy this one.
const lastRelease = "418e59d"

// buildReleasedWorker builds the worker of lastRelease from the repository's history.
func buildReleasedWorker(t *testing.T) (program string) {
	if exec.Command("git", "cat-file", "-e", lastRelease+"^{commit}").Run() != nil {
		const missing = "the history lacks commit " + lastRelease + "; clone with git, or run `git fetch --unshallow`"
		if os.Getenv("CI") == "true" {
			t.Fatal(missing)
		}
		t.Skip(missing)
	}
	dir := t.TempDir()
	run := func(in string, command ...string) {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir = in
		cmd.Env = append(os.Environ(), "GOWORK=off", "GOFLAGS=-buildvcs=false")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	archive := filepath.Join(dir, "source.tar")
	program = filepath.Join(dir, "worker")
	run("../..", "git", "archive", "--output", archive, lastRelease)
	run(dir, "tar", "-xf", archive)
	run(dir, "go", "test", "-c", "-vet=off", "-o", program, "./internal/faulttest")
	return program
}

// After each step, every worker must have hits while all read and write.
func TestTheLastReleaseRunsBesideThisBuild(t *testing.T) {
	t.Parallel()
	program := buildReleasedWorker(t)
	released := func(s *spec) { s.Program = program }
	for _, kind := range []string{testenv.Postgres, testenv.MariaDB} {
		t.Run(kind, func(t *testing.T) {
			f, redis := onRedis(t, kind)
			old := f.start(released)
			f.setWriting(true, old)
			f.awaitHits()
			f.suffer("this build joins", func() { f.setWriting(true, f.start()) }, nothing)
			f.run(faultTime)
			f.suffer("the store is killed", redis.Kill, redis.Restart)
			f.run(faultTime)
			f.suffer("the release leaves", func() { f.retire(old) }, nothing)
			f.suffer("the release is back", func() { f.setWriting(true, f.start(released)) }, nothing)
			f.run(faultTime)
			f.finish()
		})
	}
}
