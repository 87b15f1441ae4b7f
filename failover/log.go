package failover

import (
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/text"
)

// LogRecord returns the record that Config.Logger gets for an event at time t.
//
// The level is Warn for a failure, a loss, a flaw in a list, a backoff and a move
// with a Fallback. It is Error for giving up, and Debug for an attempt that has
// succeeded or was abandoned. All else is Info.
func LogRecord(e Event, t time.Time) slog.Record {
	r := e.describe()
	out := slog.NewRecord(t, r.level, r.message, 0)
	out.AddAttrs(r.attrs...)
	return out
}

// record is the one description of an event, for logs and for String.
type record struct {
	level   slog.Level
	message string
	attrs   []slog.Attr
}

func info(message string, attrs ...slog.Attr) record { return record{slog.LevelInfo, message, attrs} }
func warn(message string, attrs ...slog.Attr) record { return record{slog.LevelWarn, message, attrs} }

func (r record) withError(err error) record { return r.withCause("error", err) }

func (r record) withCause(key string, err error) record {
	if err != nil {
		r.attrs = append(r.attrs, slog.String(key, text.Escape(strings.ReplaceAll(err.Error(), "\n  ", "; "))))
	}
	return r
}

func (r record) withClient(name string) record {
	if name != "" {
		r.attrs = append([]slog.Attr{slog.String("client", text.Escape(name))}, r.attrs...)
	}
	return r
}

func (r record) String() string {
	var b strings.Builder
	b.WriteString(r.message)
	for _, a := range r.attrs {
		value := a.Value.String()
		if strings.ContainsAny(value, ` "=`) {
			value = strconv.Quote(value)
		}
		b.WriteString(" " + a.Key + "=" + value)
	}
	return b.String()
}

func server(s discovery.Server) slog.Attr { return slog.String("server", s.String()) }
func source(name string) slog.Attr        { return slog.String("source", text.Escape(name)) }

func (e Attempted) describe() record {
	r := warn("attempt failed", server(e.Server), source(e.Server.Source),
		slog.String("stage", string(e.Stage)), slog.Int("number", e.Number), slog.Duration("duration", e.Duration))
	switch {
	case e.Err == nil:
		r.level, r.message = slog.LevelDebug, "attempt succeeded"
	case errors.Is(e.Err, ErrAbandoned):
		r.level, r.message = slog.LevelDebug, "attempt abandoned"
	}
	return r.withError(e.Err).withClient(e.Client)
}

func (e Connected) describe() record {
	return info("connected", server(e.Server), source(e.Server.Source), slog.String("transport", e.Transport.String()),
		slog.String("reason", string(e.Reason)), slog.Int("attempts", e.Attempts), slog.Duration("duration", e.Duration)).withClient(e.Client)
}

func (e Disconnected) describe() record {
	if e.Err == nil {
		return info("disconnected", server(e.Server)).withClient(e.Client)
	}
	return warn("disconnected", server(e.Server)).withError(e.Err).withClient(e.Client)
}

func (e Moved) describe() record {
	r := info("moved", slog.String("from", e.From.String()), server(e.To), slog.String("reason", string(e.Reason)),
		slog.Bool("seamless", e.Seamless), slog.Duration("duration", e.Duration))
	if e.HandedOver {
		r.attrs = append(r.attrs, slog.Bool("handed_over", true))
	}
	if e.Fallback != nil {
		r.level = slog.LevelWarn
	}
	return r.withError(e.Fallback).withClient(e.Client)
}

func (e Stayed) describe() record {
	r := warn("stayed", server(e.Server), slog.String("reason", string(e.Reason)))
	return r.withError(e.Err).withCause("fallback", e.Fallback).withClient(e.Client)
}

func (e HealthChanged) describe() record {
	r := warn("health check fails", server(e.Server), slog.String("check", text.Escape(e.Check)))
	switch {
	case e.Err == nil:
		r.level, r.message = slog.LevelInfo, "health check passes"
	case errors.Is(e.Err, health.ErrCannotTell):
		r.message = "health check cannot tell"
	}
	return r.withError(e.Err).withClient(e.Client)
}

func (e ListChanged) describe() record {
	return info("list changed", source(e.Source), slog.Int("size", e.Size),
		slog.Int("added", len(e.Added)), slog.Int("changed", len(e.Changed)), slog.Int("removed", len(e.Removed)))
}

func (e ListWarning) describe() record {
	return warn("list warning", source(e.Source)).withError(e.Err)
}

func (e BackendStale) describe() record {
	return warn("backend stale", source(e.Source)).withError(e.Err)
}

func (e BackendRecovered) describe() record {
	return info("backend recovered", source(e.Source), slog.Duration("stale_for", e.StaleFor))
}

func (e Escalated) describe() record {
	r := warn("escalating", slog.Int("round", e.Round), slog.String("step", string(e.Step)))
	switch e.Step {
	case StepBackoff:
		r.attrs = append(r.attrs, slog.Duration("delay", e.Delay))
	case StepGiveUp:
		r.level = slog.LevelError
	default:
		r.level = slog.LevelInfo
		return r.withClient(e.Client) // the round's last step carries its errors
	}
	return r.withError(e.Err).withClient(e.Client)
}

func (e Dropped) describe() record { return warn("events dropped", slog.Int("count", e.Count)) }

func (e Attempted) String() string        { return e.describe().String() }
func (e Connected) String() string        { return e.describe().String() }
func (e Disconnected) String() string     { return e.describe().String() }
func (e ListChanged) String() string      { return e.describe().String() }
func (e ListWarning) String() string      { return e.describe().String() }
func (e BackendStale) String() string     { return e.describe().String() }
func (e BackendRecovered) String() string { return e.describe().String() }
func (e Escalated) String() string        { return e.describe().String() }
func (e Dropped) String() string          { return e.describe().String() }
func (e Moved) String() string            { return e.describe().String() }
func (e Stayed) String() string           { return e.describe().String() }
func (e HealthChanged) String() string    { return e.describe().String() }
