//go:build !linux

package testenv

import "syscall"

// Only Linux ties a child's life to its parent's, and shows its threads' states.

func dieWithParent(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func stopped(int) bool { return true }
