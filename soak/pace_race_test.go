//go:build race

package soak

// slowdown stretches the run's times. The race detector makes handshakes many
// times dearer, and on a busy machine the clients' timeouts would then bring on
// more reconnects than the process can ever serve.
const slowdown = 3
