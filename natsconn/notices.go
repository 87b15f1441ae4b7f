package natsconn

import (
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// maxNotices is how many calls may wait for the user's handlers.
const maxNotices = 1024

// notices calls the user's handlers for things that nats.go does not see.
//
// nats.go calls all handlers from one goroutine, in order, and programs rely on
// that. The one handler that can be made to run there at will, and that cannot be
// replaced after connecting, is the one for lame duck mode. So notices takes its
// place, and has it called by an INFO that says "ldm".
type notices struct {
	lameDuck   nats.ConnHandler // the user's, or nil
	infoFields string           // added to every INFO

	mu      sync.Mutex
	off     bool // the lame duck handler cannot be replaced, so no call can be made
	waiting []nats.ConnHandler
}

// add queues a call. It is made after the stream's next INFO.
func (n *notices) add(call nats.ConnHandler) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.off && len(n.waiting) < maxNotices {
		n.waiting = append(n.waiting, call)
	}
}

// toClient implements switchover.Options.ToClient.
func (n *notices) toClient(f *proto.Frame) []byte {
	if f.Op != proto.InfoOp {
		return nil
	}
	info, err := proto.ParseInfo(f.Args)
	if err != nil {
		return nil
	}
	if info.LameDuckMode && n.lameDuck != nil {
		n.add(n.lameDuck)
	}

	line := info.LineWith(n.infoFields)
	if info.LameDuckMode || !n.due() {
		return line
	}
	return append(info.LineWith(strings.TrimPrefix(n.infoFields+`,"ldm":true`, ",")), line...)
}

// due reports whether a call is waiting.
func (n *notices) due() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.waiting) > 0
}

func (n *notices) turnOn() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.off = false
}

// deliver is nats.go's lame duck handler.
func (n *notices) deliver(nc *nats.Conn) {
	n.mu.Lock()
	calls := n.waiting
	n.waiting = nil
	n.mu.Unlock()
	for _, call := range calls {
		call(nc)
	}
}

// reportMove calls the handlers as a reconnect does.
func reportMove(nc *nats.Conn) {
	if handle := nc.DisconnectErrHandler(); handle != nil {
		handle(nc, failover.ErrMoved)
	} else if handle := nc.Opts.DisconnectedCB; handle != nil { // It is deprecated, and has no getter.
		handle(nc)
	}
	if handle := nc.ReconnectHandler(); handle != nil {
		handle(nc)
	}
}

// reportTooLarge returns a call that tells the error handler of a dropped message.
func reportTooLarge(subject string, size int) nats.ConnHandler {
	return func(nc *nats.Conn) {
		if handle := nc.ErrorHandler(); handle != nil {
			handle(nc, nil, fmt.Errorf(`%w: %d bytes on "%s" were accepted for another server, and not sent`, nats.ErrMaxPayload, size, text.Excerpt(subject)))
		}
	}
}
