package failover

// Transport is what a client and a server have negotiated.
type Transport struct {
	TLS bool `json:"tls"`
}
