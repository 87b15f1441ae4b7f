package natsconn

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
)

// optionConn is the first stream of a bridge that [Option] has started.
type optionConn struct {
	*playback
	dialer *optionDialer
	bridge *bridge
	check  *copyCheck // nil if the Options cannot be a copy
	ids    []connID   // of the INFOs that nats.go is given

	attaching sync.Once // The end of the stream uses it up too.
	tookOver  atomic.Bool
}

// connID is what the Conn that reads a stream is recognized by.
type connID struct {
	server string
	client uint64
}

// newOptionConn wraps a stream. shown is the INFO that nats.go has had from a [heldConn], if any.
func newOptionConn(d *optionDialer, b *bridge, stream *switchover.Conn, check *copyCheck, shown proto.Info) *optionConn {
	info, _ := stream.Link().Info()
	c := &optionConn{playback: b.newPlayback(stream), dialer: d, bridge: b, check: check, ids: []connID{{info.ID, info.CID}}}
	if shown.ID != "" {
		c.ids = append(c.ids, connID{shown.ID, shown.CID})
	}
	c.onClose = c.closed
	return c
}

// attach gives the bridge its Conn. nats.go refuses the pool if it is closed, or if it was
// given ws:// URLs after the Option and so would upgrade each connection that a bridge dials.
func (c *optionConn) attach(nc *nats.Conn) {
	c.attaching.Do(func() {
		if err := nc.SetServerPool(pool(c.Conn)); err == nil {
			c.bridge.nc.Store(nc)
			c.bridge.notices.turnOn()
		}
	})
}

// Read puts the bridge into the Conn's options when it is first needed there: for a
// reconnect, or for a call of the handlers. That is safe here and nowhere else, since
// nats.go uses those options only on its read loop, or once that loop has ended.
func (c *optionConn) Read(p []byte) (int, error) {
	n, err := c.playback.Read(p)
	if nc := c.bridge.nc.Load(); nc != nil && !c.tookOver.Load() && (err != nil || c.bridge.notices.due()) {
		c.bridge.takeOver(&nc.Opts)
		c.tookOver.Store(true)
	}
	return n, err
}

// Write refuses nats.go's CONNECT if that shows that the program believes a stream without
// TLS to have it, or believes it to have another login.
func (c *optionConn) Write(p []byte) (int, error) {
	if !c.loggedIn && c.check != nil {
		if err := c.check.readConnect(p); err != nil {
			return 0, err
		}
		if _, secure := c.Link().TLS(); !secure && c.check.unseenTLS {
			return 0, mistake{errCopyTLS}
		}
	}
	return c.playback.Write(p)
}

// SetDeadline closes the stream if nats.go's handshake has failed, for example in a login
// callback. nats.go clears the deadline after each handshake, but while it is reconnecting
// it does not close the connection of a failed one.
func (c *optionConn) SetDeadline(t time.Time) error {
	if t.IsZero() && !c.loggedIn {
		return c.Close()
	}
	return c.playback.SetDeadline(t)
}

// closed ends the engine, unless the Conn goes on through its bridge.
func (c *optionConn) closed() {
	c.dialer.stopWaiting(func(other *optionConn) bool { return other == c })
	// A Conn that came after this would let the bridge take over with an engine that has ended.
	c.attaching.Do(func() {})
	if !c.tookOver.Load() {
		c.dialer.remember(c.bridge.engine)
	}
	c.bridge.watchForClose()
	if !c.tookOver.Load() {
		c.bridge.engine.Close()
	}
}
