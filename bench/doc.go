// Package bench measures natscout beside stock nats.go, against real servers
// on loopback. It holds only benchmarks. Each has three contenders:
//
//   - natscout: natsconn on its defaults.
//   - tuned: nats.go with a 250 ms connect timeout, endless retries and a 10 ms
//     reconnect wait. Where etcd lists the servers, its own watch feeds
//     SetServerPool.
//   - default: nats.go on its defaults, given the servers that exist when it
//     connects.
//
// One iteration is one trial, so give -benchtime as a count. Figures are
// medians over the trials unless their unit says otherwise. Use an idle machine:
//
//	go test ./bench -run '^$' -bench ServerDies -benchtime 101x
//	go test ./bench -run '^$' -bench AllReplaced -benchtime 15x
//	go test ./bench -run '^$' -bench SilentServers -benchtime 9x
//	go test ./bench -run '^$' -bench 'Throughput|WebSocket' -benchtime 101x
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
// The servers run in the same process and on the same cores as the clients.
// Their allocations are counted too, so natscout's own are the difference
// between the contenders.
package bench
