package embedded

import (
	"slices"
	"time"
)

// subscriptionTime limits the wait for subscriptions to come over new routes. The wait cannot
// fail, since servers with different accounts never agree on them.
const subscriptionTime = 3 * time.Second

// awaitSubscriptions waits until the nodes of a full mesh have each other's subscriptions. Those
// arrive after a route is listed, and a message that is sent before them is lost.
func awaitSubscriptions(nodes []*Server) {
	Within(subscriptionTime, func() bool { return len(nodes) < 2 || agreeOnSubscriptions(nodes) })
}

// agreeOnSubscriptions reports whether all peers of each node have the same number of its
// subscriptions. The node itself does not say how many it has sent.
func agreeOnSubscriptions(nodes []*Server) bool {
	counts := map[string][]uint32{} // by the ID of the server that has the subscriptions
	for _, s := range nodes {
		routes, _ := s.current().Routez(nil) // It has no error to return.
		for _, r := range routes.Routes {
			counts[r.RemoteID] = append(counts[r.RemoteID], r.NumSubs)
		}
	}
	for _, s := range nodes {
		srv := s.current()
		got := counts[srv.ID()]
		switch {
		case len(got) != len(nodes)-1:
			return false // Two nodes have dialled each other at once, and each has closed the other's route.
		case slices.Min(got) != slices.Max(got):
			return false
		case got[0] == 0 && srv.SystemAccount() != nil:
			return false // That account always has some.
		}
	}
	return true
}
