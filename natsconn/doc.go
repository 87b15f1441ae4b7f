// Package natsconn opens an ordinary *nats.Conn that stays online while the
// servers under it come, go and change address.
//
// It links no etcd, Consul or nats-server code: a program pays only for the
// backends that it imports.
//
// # The options of nats.go
//
// An option that is not named here works as in nats.go. Setting one thing through
// both an option and [Config] is an error that names both.
//
// These options become a part of the Config:
//
//   - Secure, RootCAs, ClientCert, ClientTLSConfig and TLSHandshakeFirst become the
//     TLS of Config.Defaults.
//   - UserInfo, UserInfoHandler, Token, TokenHandler, Nkey, NkeyOptionFromSeed,
//     UserJWT, UserJWTAndSeed, UserCredentials and UserCredentialBytes become its login.
//   - Compression, ProxyPath, WebSocketConnectionHeaders and
//     WebSocketConnectionHeadersHandler join its WebSocket settings.
//   - Timeout becomes Config.Timeout, which bounds each stage of an attempt.
//   - DontRandomize becomes selector.Ordered.
//   - IgnoreDiscoveredServers turns gossip off.
//
// These govern the attempts to connect. A round tries each known server once.
//
//   - MaxReconnects(n) closes the connection after n failed rounds, not counting the
//     one right after the loss. 0 closes it at the first loss. If you set no pause
//     between rounds, it is nats.go's 2s.
//   - ReconnectWait, ReconnectJitter and CustomReconnectDelay set that pause. A
//     changed list cuts a pause short.
//   - Dialer, MultipathTCP, SkipHostLookup, InProcessServer and SetCustomDialer apply
//     to every attempt. A custom dial that outlasts the timeout is abandoned.
//   - PingInterval and MaxPingsOutstanding apply, but a silent server is left after
//     Config.DeadAfter in any case.
//   - IgnoreAuthErrorAbort is always on.
//   - ReconnectToServer is refused with [errors.ErrUnsupported]. Use Config.Selector.
//
// These handlers hear more than in nats.go:
//
//   - DisconnectHandler, DisconnectErrHandler and ReconnectHandler also hear of
//     planned moves, unless Config.Seamless is set.
//   - ReconnectErrHandler gets a [*failover.AttemptError] for each failed attempt. It
//     gets a [*failover.ConnectError] on giving up, and when a first connect is to be
//     retried.
//   - DiscoveredServersHandler runs when gossip brings an unknown server, and may
//     overlap other handlers.
//
// Attempts race, so a slow server may see a login that is closed at once.
//
// # When a reconnect is refused
//
// A password changes, a certificate is bad, or a WebSocket upgrade is refused. nats.go
// closes after the same rejected login twice. natscout keeps trying, and says why it
// is offline:
//
//   - ErrorHandler gets the first refusal of each kind in an outage. It does not hear
//     of a server that is merely down.
//   - LastError is the refusal that was reported last, until a server accepts the client.
//   - Stats().Reconnects can grow with refusals, and on giving up. To count real
//     reconnects, use ReconnectHandler.
package natsconn
