// Package testenv gives tests real databases and cache servers, and ways to
// break them. A test whose server is missing is skipped, or fails when CI=true.
//
// Shared servers come from scripts/with-servers. A test that kills or freezes
// a server starts its own.
package testenv

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

const startTimeout = time.Minute

// Server is a child process that listens on a loopback port. Its methods are
// safe for concurrent use.
type Server struct {
	// Addr is the server's host:port.
	Addr string
	// Dir is the server's working directory. It survives Restart.
	Dir string

	t testing.TB
	launch

	mu      sync.Mutex
	argv    []string
	process *os.Process
	exited  chan struct{}
}

// launch says how to run a program.
type launch struct {
	path string
	args func(port int, dir string) []string
	// stop ends the program without letting it save anything.
	stop syscall.Signal
	// user is nil for the current user.
	user *syscall.Credential
	// ready returns nil once the program serves clients.
	ready func(addr string) error
}

// Start runs program on a free port and waits until the port accepts
// connections. The process is killed at cleanup and, on Linux, when the test
// process dies. args is called again if another process took the port first.
func Start(t testing.TB, program string, args func(port int, dir string) []string) *Server {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+" is not installed")
	}
	return start(t, t.TempDir(), launch{path: path, args: args, stop: syscall.SIGKILL, ready: accepts})
}

// StartMemcached starts a private memcached.
func StartMemcached(t testing.TB, extraArgs ...string) *Server {
	t.Helper()
	return Start(t, "memcached", func(port int, _ string) []string {
		args := []string{"-l", "127.0.0.1", "-p", strconv.Itoa(port), "-U", "0", "-t", "2"}
		if os.Geteuid() == 0 {
			args = append(args, "-u", "root")
		}
		return append(args, extraArgs...)
	})
}

// Missing skips the test for want of a server, or fails it when CI=true.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s, and CI must run every test", what)
	}
	t.Skipf("%s; `make test` provides the servers", what)
}

func start(t testing.TB, dir string, l launch) *Server {
	t.Helper()
	s := &Server{Dir: dir, t: t, launch: l}
	t.Cleanup(s.Kill)
	var err error
	for range 3 {
		port := FreePort(t)
		s.Addr = loopback(port)
		s.argv = l.args(port, dir)
		err = s.run()
		if err == nil {
			return s
		}
	}
	t.Fatal(err)
	return nil
}

// Kill ends the server as a crash would, and waits until it is gone.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
}

// Restart kills the server if it is running, and starts it again on the same
// port and directory.
func (s *Server) Restart() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
	if err := s.run(); err != nil {
		s.t.Error(err)
	}
}

// Freeze stops the process: its connections stay open and nothing answers.
// Processes that the server has forked keep running.
func (s *Server) Freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signal(syscall.SIGSTOP)
	for s.process != nil && !stopped(s.process.Pid) {
		time.Sleep(time.Millisecond)
	}
}

// Thaw continues a frozen server.
func (s *Server) Thaw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signal(syscall.SIGCONT)
}

func (s *Server) signal(sig syscall.Signal) {
	if s.process == nil {
		return
	}
	if err := s.process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		s.t.Errorf("signalling %s: %v", s.path, err)
	}
}

func (s *Server) kill() {
	if s.process == nil {
		return
	}
	s.signal(s.stop)
	s.signal(syscall.SIGCONT) // a frozen process handles no signal but SIGKILL
	<-s.exited
	s.process = nil
}

func (s *Server) run() error {
	logPath := filepath.Join(s.Dir, "output.log")
	if err := s.spawn(logPath); err != nil {
		return err
	}
	if err := s.awaitReady(); err != nil {
		s.kill()
		output, _ := os.ReadFile(logPath)
		return fmt.Errorf("starting %s: %w\n%s", s.path, err, output)
	}
	return nil
}

func (s *Server) spawn(logPath string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.path, s.argv...)
	cmd.Dir = s.Dir
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent(s.stop)
	cmd.SysProcAttr.Credential = s.user

	started := make(chan error)
	exited := make(chan struct{})
	go func() {
		// The parent-death signal follows the thread that forked, so keep it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // servers end by being killed
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process = cmd.Process
	s.exited = exited
	return nil
}

func (s *Server) awaitReady() error {
	deadline := time.Now().Add(startTimeout)
	for {
		select {
		case <-s.exited:
			return errors.New("the process exited")
		case <-time.After(10 * time.Millisecond):
		}
		if err := s.ready(s.Addr); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func accepts(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

// portsGiven keeps a killed server's port from going to another test.
var portsGiven sync.Map

// FreePort returns a loopback port that nothing listens on. It lies below the
// range for outgoing connections, which could take it during a restart.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 12000 + rand.IntN(10000)
		if _, given := portsGiven.LoadOrStore(port, true); given {
			continue
		}
		l, err := net.Listen("tcp", loopback(port))
		if err == nil {
			_ = l.Close()
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
