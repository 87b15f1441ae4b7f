package leaf

// Token returns what the first remote shows its relay.
func (n *Node) Token() string { return (*n.remotes.Load())[0].token }

// RelayAddr returns the address of the first remote's relay.
func (n *Node) RelayAddr() string { return (*n.remotes.Load())[0].relay.Addr().String() }
