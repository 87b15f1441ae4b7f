// Package natscout keeps NATS clients connected while the servers under them
// come, go and change address. This package is an overview and exports nothing.
//
// Start with [github.com/natscout/natscout/natsconn], whose Connect returns an
// ordinary *nats.Conn that outlives any server. Three packages describe what
// goes into it:
//
//   - [github.com/natscout/natscout/discovery] says where servers come from. Its
//     subpackages hold the backends, and the policy for servers that a cluster
//     announces itself.
//   - [github.com/natscout/natscout/selector] picks the server for each attempt.
//   - [github.com/natscout/natscout/failover] holds the Config, and the events
//     and errors by which a connection explains itself.
package natscout
