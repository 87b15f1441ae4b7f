package switchover

import (
	"hash/maphash"
	"slices"
	"time"
)

const (
	// Unanswered requests are kept in two generations, each of which ends at the
	// first of these limits. The right to reply lasts two minutes by default.
	generationSize = 32 << 10
	generationTime = time.Minute
	// maxAnswered is how many answered requests are kept, for further replies.
	maxAnswered = 1 << 10
)

var seed = maphash.MakeSeed()

// requests remembers the reply subjects of the messages that one link has
// delivered, by their hashes.
type requests struct {
	open, older map[uint64]struct{}
	since       time.Time // when open was begun
	answered    []uint64  // a ring
	replies     int
}

func (r *requests) add(reply []byte, now time.Time) {
	switch {
	case r.open == nil || now.Sub(r.since) > generationTime:
		r.open, r.older, r.since = map[uint64]struct{}{}, r.open, now
	case len(r.open) >= generationSize && r.older == nil:
		r.open, r.older, r.since = map[uint64]struct{}{}, r.open, now
	case len(r.open) >= generationSize:
		clear(r.older)
		r.open, r.older, r.since = r.older, r.open, now
	}
	r.open[maphash.Bytes(seed, reply)] = struct{}{}
}

// forgetOld frees the memory of a link that has had no request for a while.
func (r *requests) forgetOld() {
	if !r.recent() {
		*r = requests{}
	}
}

// answer reports whether a publish on subject is the first reply to a request,
// and if so notes that.
func (r *requests) answer(subject []byte) bool {
	before := len(r.open) + len(r.older)
	if before == 0 {
		return false
	}
	key := maphash.Bytes(seed, subject)
	delete(r.open, key)
	delete(r.older, key)
	if len(r.open)+len(r.older) == before {
		return false
	}
	if len(r.answered) < maxAnswered {
		r.answered = append(r.answered, key)
	} else {
		r.answered[r.replies%maxAnswered] = key
	}
	r.replies++
	return true
}

// wasAnswered reports whether a publish on subject is a further reply.
func (r *requests) wasAnswered(subject []byte) bool {
	return len(r.answered) > 0 && slices.Contains(r.answered, maphash.Bytes(seed, subject))
}

// recent reports whether the link has delivered a request that may still be
// answered.
func (r *requests) recent() bool { return time.Since(r.since) < 3*generationTime }

// unanswered reports whether a recent request has had no reply.
func (r *requests) unanswered() bool { return len(r.open)+len(r.older) > 0 && r.recent() }
