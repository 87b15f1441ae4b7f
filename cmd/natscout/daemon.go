package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/config"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/metrics"
)

const (
	defaultGrace      = 10 * time.Second
	daemonHTTPTimeout = 10 * time.Second
)

// daemon is what the relay and leaf commands share.
type daemon struct {
	*app
	file, httpAddr     string
	check, json, debug bool
	grace              time.Duration

	log      *slog.Logger
	registry *prometheus.Registry
	opened   sources
}

// service is a running relay or leaf node.
type service struct {
	health   func() error
	ready    func(context.Context) error // nil if health says it all
	reload   func() error
	shutdown func(context.Context) error
	stopped  <-chan struct{} // closed if it ends by itself
	// A leaf node has these two, and a relay does not.
	reopenLog func()
	lameDuck  func() // returns at once; stopped is closed when it is over
}

func (s *service) checkReady(ctx context.Context) error {
	if s.ready == nil {
		return s.health()
	}
	ctx, cancel := context.WithTimeout(ctx, daemonHTTPTimeout/2)
	defer cancel()
	return s.ready(ctx)
}

// newDaemon adds the daemons' flags to cmd. Call prepare in RunE.
func (a *app) newDaemon(cmd *cobra.Command) *daemon {
	d, f := &daemon{app: a}, cmd.Flags()
	f.StringVarP(&d.file, "config", "c", "", "configuration `file`")
	f.BoolVar(&d.check, "check", false, "validate the configuration and exit")
	f.StringVar(&d.httpAddr, "http", "", "serve /healthz, /readyz and /metrics\non `[host:]port`")
	f.BoolVar(&d.json, "json", false, "log, or answer --check, as JSON")
	f.BoolVar(&d.debug, "debug", false, "log more detail")
	f.DurationVar(&d.grace, "grace", defaultGrace, "longest wait for a shutdown")
	_ = cmd.MarkFlagFilename("config") // it fails only for an unknown flag
	return d
}

// prepare checks the flags. Call close when the command ends.
func (d *daemon) prepare() (err error) {
	if d.grace <= 0 {
		return usagef("--grace must be more than 0")
	}
	if d.httpAddr != "" {
		if d.httpAddr, err = config.ListenAddress(d.httpAddr); err != nil {
			return usagef("--http: %w", err)
		}
	}
	opts := new(slog.HandlerOptions)
	if d.debug {
		opts.Level = slog.LevelDebug
	}
	d.log = slog.New(slog.NewTextHandler(d.stderr, opts))
	if d.json {
		d.log = slog.New(slog.NewJSONHandler(jsonLog{d.stderr}, opts))
	}
	d.registry = prometheus.NewRegistry()
	d.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return nil
}

func (d *daemon) close() { d.opened.close() }

// open is openNamed for sources that are closed with the daemon.
func (d *daemon) open(cfg *failover.Config, named []config.Source) error {
	opened, err := d.openNamed(cfg, named)
	d.opened = append(d.opened, opened...)
	return err
}

// openNamed adds the backends of a file's sources to cfg. It dials nothing. The
// caller closes the result, even after an error.
func (d *daemon) openNamed(cfg *failover.Config, named []config.Source) (opened sources, err error) {
	var errs []error
	for _, n := range named {
		s, err := source.Schemes(d.getenv).Open(n.URL)
		if err != nil {
			errs = append(errs, n.Errorf("%w", err))
			continue
		}
		opened = append(opened, s)
		cfg.Backends = append(cfg.Backends, s.Backend)
	}
	numberNamesakes(cfg.Backends)
	return opened, errors.Join(errs...)
}

// observe sends cfg's events to log and to a new collector.
func (d *daemon) observe(cfg *failover.Config, log *slog.Logger, labels prometheus.Labels) *metrics.Collector {
	collector := metrics.New(metrics.Config{ConstLabels: labels})
	d.registry.MustRegister(collector)
	cfg.OnEvent, cfg.Logger = collector.Observe, log
	return collector
}

// serve runs what start returns until ctx ends, and then shuts it down.
func (d *daemon) serve(ctx context.Context, start func(context.Context) (service, error)) error {
	signals := make(chan os.Signal, 3) // room for one of each
	signal.Notify(signals, syscall.SIGHUP, reopenLogSignal, lameDuckSignal)
	defer signal.Stop(signals)

	var running atomic.Pointer[service]
	running.Store(&service{health: func() error { return errors.New("starting") }})
	stopHTTP, err := d.serveHTTP(
		func() error { return running.Load().health() },
		func() error { return running.Load().checkReady(ctx) })
	if err != nil {
		return err
	}
	defer stopHTTP()

	s, err := start(ctx)
	if err != nil && ctx.Err() != nil {
		d.log.Info("stopped")
		return nil
	}
	if err != nil {
		return err
	}
	running.Store(&s)
	inLameDuck, terminated := false, ctx.Done()
	for {
		select {
		case sig := <-signals:
			switch {
			case sig == syscall.SIGHUP:
				d.reload(s)
			case sig == reopenLogSignal && s.reopenLog != nil:
				s.reopenLog()
			case sig == lameDuckSignal && s.lameDuck != nil:
				inLameDuck = true
				running.Store(&service{health: func() error { return errors.New("in lame duck mode") }})
				s.lameDuck()
			default:
				d.log.Warn("only a leaf node acts on this signal", "signal", sig.String())
			}
		case <-s.stopped:
			if !inLameDuck {
				return errors.New("the server has stopped")
			}
			d.log.Info("stopped")
			return nil
		case <-terminated:
			if !inLameDuck {
				running.Store(&service{health: func() error { return errors.New("shutting down") }})
				return d.stop(context.WithoutCancel(ctx), s)
			}
			// Like nats-server, finish: Kubernetes sends SIGTERM right after a preStop hook.
			d.log.Info("stopping when lame duck mode is over")
			terminated = nil
		}
	}
}

func (d *daemon) reload(s service) {
	if err := s.reload(); err != nil {
		d.log.Error("not reloaded", "error", err.Error())
		return
	}
	d.log.Info("reloaded")
}

func (d *daemon) stop(ctx context.Context, s service) error {
	d.log.Info("shutting down", "grace", d.grace.String())
	ctx, cancel := context.WithTimeout(ctx, d.grace)
	defer cancel()
	if err := s.shutdown(ctx); err != nil {
		return fmt.Errorf("the shutdown was cut short after --grace %v", d.grace)
	}
	d.log.Info("stopped")
	return nil
}

// serveHTTP serves /healthz, /readyz and /metrics, if they were asked for.
func (d *daemon) serveHTTP(health, ready func() error) (stop func(), err error) {
	if d.httpAddr == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", d.httpAddr)
	if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{}))
	for path, check := range map[string]func() error{"/healthz": health, "/readyz": ready} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	server := &http.Server{
		Handler:      mux,
		ReadTimeout:  daemonHTTPTimeout,
		WriteTimeout: daemonHTTPTimeout,
		ErrorLog:     slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("HTTP has stopped", "error", err)
		}
	})
	d.log.Info("serving HTTP", "url", "http://"+listener.Addr().String())
	return func() {
		server.Close()
		serving.Wait()
	}, nil
}

// jsonLog passes slog's records through writeJSON, which escapes more.
type jsonLog struct{ w io.Writer }

func (l jsonLog) Write(record []byte) (int, error) {
	return len(record), writeJSON(l.w, json.RawMessage(record), "")
}

// backendNames lists cfg's backends by their names, which hold no secrets.
func backendNames(cfg failover.Config) string {
	names := make([]string, len(cfg.Backends))
	for i, b := range cfg.Backends {
		names[i] = "a source"
		if named, ok := b.(fmt.Stringer); ok {
			names[i] = named.String()
		}
	}
	return strings.Join(names, ", ")
}
