package main

import "fmt"

// The exit codes.
const (
	exitOK          = 0 // all is good
	exitFailure     = 1 // some are bad, or the command failed
	exitUsage       = 2 // the command line is wrong
	exitUnreachable = 3 // none can be reached
)

// exitError is an error with its exit code. Any other error that a command
// returns means exitFailure.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// withCode gives err an exit code. With a nil err nothing is printed, for a
// command whose output already shows the failure.
func withCode(code int, err error) error { return &exitError{code: code, err: err} }

// usagef returns an error for a wrong command line. It is printed with a
// pointer to the command's help.
func usagef(format string, args ...any) error {
	return withCode(exitUsage, fmt.Errorf(format, args...))
}
