// Package bench measures natscout beside stock nats.go, against real servers
// on loopback. It holds only benchmarks. Most have three contenders:
//
//   - natscout: natsconn on its defaults.
//   - tuned: nats.go with a 250 ms connect timeout, endless retries and a 10 ms
//     reconnect wait. Where etcd lists the servers, its own watch feeds
//     SetServerPool.
//   - default: nats.go on its defaults, given the servers that exist when it
//     connects.
//
// In a rolling restart, tuned also calls ForceReconnect on lame duck, and
// natscout has a row for each way to move: ordinary, and with Config.Seamless
// or Config.Rebalance. The servers' grace period is cut from 10 s to 1 s, and
// Config.MoveWindow from 2 s to 200 ms.
//
// One iteration is one trial, so give -benchtime as a count. Figures are
// medians over the trials unless their unit says otherwise. Use an idle machine:
//
//	go test ./bench -run '^$' -bench ServerDies -benchtime 101x
//	go test ./bench -run '^$' -bench AllReplaced -benchtime 15x
//	go test ./bench -run '^$' -bench SilentServers -benchtime 9x
//	go test ./bench -run '^$' -bench 'Throughput|WebSocket' -benchtime 101x
//	go test ./bench -run '^$' -bench RollingRestart -benchtime 10x
//	go test ./bench -run '^$' -bench Rebalance -benchtime 3x
//	go test ./bench -run '^$' -bench LeafFailover -benchtime 3x
//	go test ./bench -run '^$' -bench 'Registry(Change|Size)' -benchtime 25x
//	go test ./bench -run '^$' -bench 'Registry(Burst|Shared)' -benchtime 1x
//
// Most of the time goes to waiting for default. To leave it out, name the
// others: -bench 'SilentServers/(natscout|tuned)'.
//
// A failover is timed until a request has made a round trip through a
// subscription from before the fault, on a connection that is new for each
// trial. The units are:
//
//	failover-ms   that time; max-failover-ms is that of the slowest trial
//	recovered-%   the share of trials in which the client came back
//	stall-ms      the slowest Publish call of a trial
//	max-stall-ms  the slowest Publish call of all trials
//	msgs/s        messages published, or else delivered
//	ratio         natscout's throughput over nats.go's, in the same turn
//	allocs/msg    mean allocations of the whole process
//
// Those of a rolling restart are means over the trials, so that a single loss
// shows:
//
//	lost-pubs        messages from the client that its peer never got
//	lost-deliveries  messages from the peer that the client never got
//	duplicates       extra copies of those, and of requests
//	failed-reqs      requests with no reply within a second
//	reconnects       those that the application saw, in three moves
//
// Those of rebalancing are of the worst trial:
//
//	max/mean  clients on the fullest server, over the mean
//	min/mean  the same for the emptiest
//
// The servers run in the same process and on the same cores as the clients.
// Their allocations are counted too, so natscout's own are the difference
// between the contenders.
package bench
