package proto_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/proto"
)

// lines feeds stream to a scanner in chunks, and returns the lines it finds.
func lines(stream string, chunk int) (found []string, between bool) {
	var (
		s    proto.Scanner
		held []byte
	)
	for ; stream != ""; stream = stream[min(chunk, len(stream)):] {
		held = append(held, stream[:min(chunk, len(stream))]...)
		for {
			n, line := s.Next(held, math.MaxInt)
			held = held[n+len(line):]
			if line == nil {
				break
			}
			found = append(found, string(line))
		}
	}
	return found, s.Between() && len(held) == 0
}

func TestScannerFindsLinesAtAnyChunkSize(t *testing.T) {
	stream := "MSG a 1 6\r\nPONG\r\n\r\n" + "PING\r\n" +
		"HMSG a 1 reply 12 21\r\nNATS/1.0\r\n\r\nINFO {}\r\n\r\n" + "+OK\r\n" +
		"pub a\t0 \r\n\r\n" + "SUB a 12\r\n" + "LMSG a + reply q 4\r\nPING\r\n" +
		"HPUB a 2 2\r\n\r\n\r\n" + "PUB a b\r\n" + "\n" + "LS+ a q 1\r\n"
	want := []string{"PING\r\n", "+OK\r\n", "SUB a 12\r\n", "PUB a b\r\n", "\n", "LS+ a q 1\r\n"}
	for chunk := 1; chunk <= len(stream); chunk++ {
		found, between := lines(stream, chunk)
		require.Equal(t, want, found, "chunk %d", chunk)
		require.True(t, between, "chunk %d", chunk)
	}
}

func TestScannerStopsBetweenFramesAtItsLimit(t *testing.T) {
	const frame = "PUB a 3\r\nabc\r\n"
	var s proto.Scanner
	n, line := s.Next([]byte(strings.Repeat(frame, 5)), len(frame)+1)
	assert.Equal(t, 2*len(frame), n)
	assert.Nil(t, line)
	assert.True(t, s.Between())
}

func TestScannerTakesAnOverflowingSizeForNoMessage(t *testing.T) {
	found, _ := lines("MSG a 1 99999999999999999999\r\n", 100)
	assert.Len(t, found, 1)
}

func TestServerError(t *testing.T) {
	require.ErrorIs(t, proto.ParseError([]byte("'Authorization Violation'"), "a"), nats.ErrAuthorization)
	require.ErrorIs(t, proto.ParseError([]byte("'maximum connections exceeded'")), nats.ErrMaxConnectionsExceeded)

	err := proto.ParseError([]byte("'no user with hunter2\x1b[2J'"), "hunter2", "")
	require.EqualError(t, err, `nats: no user with xxxxx\x1b[2J`)
	assert.NoError(t, errors.Unwrap(err))
}

func BenchmarkScanner(b *testing.B) {
	const messages = 200
	buf := []byte(strings.Repeat("MSG orders.created 12 128\r\n"+strings.Repeat("x", 128)+"\r\n", messages))
	var s proto.Scanner
	for b.Loop() {
		s.Next(buf, math.MaxInt)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*messages), "ns/msg")
}
