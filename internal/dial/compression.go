package dial

import "time"

// Compression is the S2 setting of a leaf node.
type Compression struct {
	Mode       string
	Thresholds []time.Duration
}
