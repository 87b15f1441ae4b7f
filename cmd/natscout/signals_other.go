//go:build !unix

package main

import "os"

// Windows has no such signals, and signal.Notify skips nil.
var reopenLogSignal, lameDuckSignal os.Signal
