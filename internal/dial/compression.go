package dial

import (
	"errors"
	"net"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// Compression asks a hub to compress, given the mode in its greeting. It returns
// the connection to go on with, or nil if either side will not compress.
type Compression func(conn net.Conn, hubMode string) (CompressedConn, error)

// CompressedConn is a leaf node's link under S2.
type CompressedConn interface {
	net.Conn
	// NoteRTT takes a measured round trip, on which the level may depend.
	NoteRTT(time.Duration)
	// Received returns how many bytes have come from the hub.
	Received() int64
}

// startCompression agrees on S2 with a hub, which has to come before the CONNECT.
// Over WebSocket nats-server puts S2 around the frames, which proxies do not pass.
func (l *Link) startCompression() error {
	if l.dialer.Compression == nil || l.ws != nil {
		return nil
	}
	start := time.Now()
	conn, err := l.dialer.Compression(l.conn, l.info.Compression)
	if conn == nil {
		return err
	}
	l.conn, l.compressed = conn, conn
	op, arg, err := l.readLine()
	switch {
	case err != nil:
		return err
	case op == proto.Err:
		return l.ParseError(arg)
	case op != proto.InfoOp:
		return errors.New("the hub did not answer the request for compression with an INFO")
	}
	conn.NoteRTT(time.Since(start))
	return nil
}

// NoteRTT tells a compressed link of a measured round trip.
func (l *Link) NoteRTT(rtt time.Duration) {
	if l.compressed != nil {
		l.compressed.NoteRTT(rtt)
	}
}

// CompressedBytes returns how many compressed bytes have come. Read returns nothing
// until a whole block has, which on a slow link can take longer than a silent server
// is waited for.
func (l *Link) CompressedBytes() int64 {
	if l.compressed == nil {
		return 0
	}
	return l.compressed.Received()
}
