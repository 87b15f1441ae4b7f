package relay

import (
	"slices"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
)

// departureTTL is how long the move of a client that was made to reconnect is remembered.
const departureTTL = time.Minute

// departures holds the moves of clients whose login had signed the old server's
// nonce, so that they had to reconnect. A client is recognized by its key.
type departures struct {
	mu      sync.Mutex
	waiting []departure // oldest first
}

type departure struct {
	*engine.Departure
	key string
	at  time.Time
}

func (d *departures) add(login proto.Credentials, move *engine.Departure) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forgetOld()
	d.waiting = append(d.waiting, departure{move, publicKey(login), time.Now()})
}

// take returns the earliest move of a client with this login, or nil.
func (d *departures) take(login proto.Credentials) *engine.Departure {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forgetOld()
	key := publicKey(login)
	i := slices.IndexFunc(d.waiting, func(w departure) bool { return w.key == key })
	if i < 0 {
		return nil
	}
	move := d.waiting[i].Departure
	d.waiting = slices.Delete(d.waiting, i, i+1)
	return move
}

func (d *departures) forgetOld() {
	for len(d.waiting) > 0 && time.Since(d.waiting[0].at) > departureTTL {
		d.waiting = d.waiting[1:]
	}
}

func publicKey(login proto.Credentials) string { return login.NKey + login.JWT }
