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
//     etcd lists the servers, one watch feeds SetServerPool. Against a frozen server and
//     in a partition it pings three times a second.
//
// In the relay rows all three are nats.go on its defaults: through the relay, in
// natscout's place; straight to the server, as "default"; and through nginx's TCP
// proxy, as "tuned". Without nginx's stream module a bare io.Copy stands in.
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
// that the contender does not take the list of servers. A client that is writing
// publishes 128 bytes each millisecond.
//
// A partition silences the routes of the client's node, one of three, and lasts until
// the client has an answer from the other two. natscout has health.Majority.
//
// A restart takes three nodes through lame duck mode and onto new ports. The
// grace period is cut to 1 s and Config.MoveWindow to 200 ms; for 3,000 clients
// they are 3 s and the default 2 s. Dials, accepts and registry reads count from
// the first restart to five seconds after the last, and the peak is over tenths
// of a second. A fleet needs four file descriptors a client, or its row says so.
//
// "scripts/bench picture" draws the README's picture. The client's node, one of three,
// restarts three times with a grace period of 3 s and 1.5 s between restarts. natscout has
// a zero Config. The client sends and receives 5,000 messages a second, and makes 500
// requests with a timeout of 1 s.
//
// Behind a balancer, the client knows one address, which leads in turn to each of two
// nodes with no_advertise, whatever their health. Its node goes through lame duck mode,
// with the times of a restart.
//
// Freezes, partitions and restarts are those of natscouttest, whose clients and routes go
// through proxies. The fleets and the rows that time a failover from a stopped server have none.
//
// Servers and clients share one process and its cores. Only idle connections are
// weighed in a process of their own, by what 300 more add to its heap and stacks.
//
// # JetStream
//
// Each trial has a new cluster of three nodes, with three replicas of each
// stream. A feeder on a fourth, hidden node writes 100 messages and 100 KV
// updates a second. The contender runs one application: Publish, PublishAsync
// and Flush; Consume and Messages on an ordered and on a durable consumer; a
// Fetch loop; a KV watcher; object reads; and a service, which is called from the
// hidden node. The control is nats.go on the hidden node, which never restarts,
// so its rows show what the servers alone cost. Its figures are in natscout's column.
//
// A roll takes each node in turn through lame duck mode and onto new ports, and
// waits until it has caught up. The grace period is 3 s, and MoveWindow has its
// default. A kill first moves the leaders of streams and durable consumers off
// the contender's node, then cuts its clients and its peers off and stops it for good.
// That node may hold an ordered consumer's one replica. No contender starts on the
// meta group's leader, whose death adds an election of some seconds.
//
// A reader's stall is the longest time for which the feeder had an
// acknowledgement for something that the reader lacked, and the reader got
// nothing new. For object reads, the service and the writers it is the longest
// time from the start of a call until one succeeded. A row for several parts
// gives the worst. The slowest delivery also shows a message that others
// overtook. A message is missed if it has not come 45 s after the fault, and an
// async publish has failed if it is unresolved after 10 s. With -test.v, each
// trial logs every part's figures and the texts of its errors.
//
// The application uses nats.go's defaults. With "tuned settings", every
// contender's application has a PullHeartbeat of 500 ms, a PullExpiry and an
// AckWait of 1 s, and 500 ms for each call and Fetch. It retries a publish under
// one Nats-Msg-Id, and replaces a KV watcher or an ordered consumer that has been
// silent for 1.2 s, which counts as a reader error.
//
// # Registries
//
// These are Go benchmarks, in which one iteration is one trial:
//
//	go test ./bench -run '^$' -bench 'Registry(Change|Size)' -benchtime 25x
//	go test ./bench -run '^$' -bench 'Registry(Burst|Shared)' -benchtime 1x
//	go test ./bench -run '^$' -bench Kubernetes -benchtime 100x
package bench
