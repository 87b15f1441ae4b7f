// Package bench measures natscout beside nats.go, against real servers on
// loopback. On an idle machine, run
//
//	scripts/bench [pattern] [-turns n]
//
// It prints a table of the scenarios whose names match, or of all.
//
// # Contenders
//
//   - natscout is on its defaults, unless the row names an option.
//   - Default is nats.go on its defaults, given the servers that exist when it
//     connects.
//   - Tuned is nats.go with a 250 ms connect timeout, endless retries and a
//     10 ms reconnect wait. It leaves a server in lame duck mode at once. Where
//     etcd lists the servers, one watch feeds SetServerPool. Against a frozen
//     server it pings three times a second.
//
// In the leaf rows the peers are native leaf nodes: one on its defaults, and
// one with a 10 ms reconnect interval and no compression.
//
// # Method
//
// In a turn each contender has one trial, and the order changes from turn to
// turn. A cell is the median of the trials and their range. A ratio is
// natscout's median over the peer's; in the steady rows it is the median of the
// turns' ratios, since a machine's speed drifts, and ± is the half-width of its
// 95% confidence interval.
// Trials that mostly wait overlap, each with its own server to lose.
//
// A failover lasts until a request has made a round trip through a subscription
// from before the fault. "> n" means no recovery within that cap, and "refused"
// that the contender does not take the list of servers.
//
// A restart takes three nodes through lame duck mode and onto new ports. The
// grace period is cut to 1 s and Config.MoveWindow to 200 ms; for 3,000 clients
// they are 3 s and the default 2 s. Dials, accepts and registry reads count from
// the first restart to five seconds after the last, and the peak is over tenths
// of a second. A fleet needs four file descriptors a client, or its row says so.
//
// Servers and clients share one process and its cores. So an idle connection's
// cost includes the server's end, and natscout's own part is the difference.
//
// # Registries
//
// These are Go benchmarks, in which one iteration is one trial:
//
//	go test ./bench -run '^$' -bench 'Registry(Change|Size)' -benchtime 25x
//	go test ./bench -run '^$' -bench 'Registry(Burst|Shared)' -benchtime 1x
package bench
