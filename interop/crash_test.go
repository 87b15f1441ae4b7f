package interop

import (
	"strings"
	"testing"

	"github.com/natscout/natscout/natscouttest"
)

// BenchmarkReadersAfterACrash runs each client twice, behind the relay and without it, and kills
// each node in turn. Whether a request is lost with a node is a matter of chance, so it only
// logs the stalls.
func BenchmarkReadersAfterACrash(b *testing.B) {
	for b.Loop() {
		bed := startReaderBed(b)
		for name := range strings.SplitSeq(*clientNames, ",") {
			bed.startClient(name, run{name: name + "-relay", url: bed.relayURL, api: "$JS.API"})
			bed.startClient(name, run{name: name + "-direct", url: bed.cluster.Server("n1").URL(), api: "$JS.API"})
		}
		bed.restartEach((*natscouttest.Server).Kill)
	}
}
