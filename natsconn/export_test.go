package natsconn

// CanSeeUnsent lets a test that runs alone stand in for another nats.go.
var CanSeeUnsent = &canSeeUnsent

// Holding reports whether an ordinary move is holding c's writes back.
func Holding(c *Conn) bool { return c.bridge.carrier.Load().holding() != nil }
