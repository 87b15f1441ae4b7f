package leaf

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/logger"
	"github.com/nats-io/nats-server/v2/server"
)

// SetLogger is [Node.SetLoggerV2] without tracing of the system account.
func (n *Node) SetLogger(log server.Logger, debug, trace bool) {
	n.SetLoggerV2(log, debug, trace, false)
}

// SetLoggerV2 replaces the server's logger; nil silences it. What keeps the
// server from starting reaches log as an error, not as a fatal one, and is
// returned by [Node.Start].
func (n *Node) SetLoggerV2(log server.Logger, debug, trace, sysTrace bool) {
	if log == nil {
		log, debug, trace, sysTrace = discardLogger{}, false, false, false
	}
	n.Server.SetLoggerV2(startupLogger{log, n.startup}, debug, trace, sysTrace)
}

// startup learns why a server did not start, which it tells only its logger.
type startup struct {
	failed chan string
	over   atomic.Bool
}

func newStartup() *startup { return &startup{failed: make(chan string, 1)} }

// startupLogger keeps a failed start from ending the process.
type startupLogger struct {
	server.Logger
	startup *startup
}

func (l startupLogger) Fatalf(format string, v ...any) {
	if l.startup.over.Load() {
		l.Logger.Fatalf(format, v...)
		return
	}
	l.Errorf(format, v...)
	select {
	case l.startup.failed <- fmt.Sprintf(format, v...):
	default: // the first reason stands
	}
}

// Close is called by the server when another logger takes over.
func (l startupLogger) Close() error { return closer(l.Logger)() }

func closer(log server.Logger) func() error {
	if c, ok := log.(io.Closer); ok {
		return c.Close
	}
	return func() error { return nil }
}

// newLogger returns the logger that opts describes, or nil for none. The one
// from Server.ConfigureLogger cannot be wrapped: replacing it closes it.
func newLogger(opts *server.Options) (server.Logger, error) {
	utc := logger.LogUTC(opts.LogtimeUTC)
	switch {
	case opts.NoLog:
		return nil, nil
	case opts.LogFile != "":
		return newFileLogger(opts)
	case opts.RemoteSyslog != "":
		return logger.NewRemoteSysLogger(opts.RemoteSyslog, opts.Debug, opts.Trace), nil
	case opts.Syslog:
		return logger.NewSysLogger(opts.Debug, opts.Trace), nil
	}
	stderr, err := os.Stderr.Stat()
	terminal := err == nil && stderr.Mode()&os.ModeCharDevice != 0
	return logger.NewStdLogger(opts.Logtime, opts.Debug, opts.Trace, terminal, true, utc), nil
}

func newFileLogger(opts *server.Options) (server.Logger, error) {
	// NewFileLogger ends the process if it cannot open the file.
	f, err := os.OpenFile(opts.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return nil, fmt.Errorf("Options.LogFile: %w", err)
	}
	f.Close()
	log := logger.NewFileLogger(opts.LogFile, opts.Logtime, opts.Debug, opts.Trace, true, logger.LogUTC(opts.LogtimeUTC))
	// These fail only for a logger that has no file.
	if opts.LogSizeLimit > 0 {
		_ = log.SetSizeLimit(opts.LogSizeLimit)
	}
	if opts.LogMaxFiles > 0 {
		_ = log.SetMaxNumFiles(int(opts.LogMaxFiles))
	}
	return log, nil
}

type discardLogger struct{}

func (discardLogger) Noticef(string, ...any) {}
func (discardLogger) Warnf(string, ...any)   {}
func (discardLogger) Errorf(string, ...any)  {}
func (discardLogger) Fatalf(string, ...any)  {}
func (discardLogger) Debugf(string, ...any)  {}
func (discardLogger) Tracef(string, ...any)  {}
