//go:build unix

package main

import (
	"os"
	"syscall"
)

// These are the signals that nats-server uses.
var reopenLogSignal, lameDuckSignal os.Signal = syscall.SIGUSR1, syscall.SIGUSR2
