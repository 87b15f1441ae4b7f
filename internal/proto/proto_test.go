package proto_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/proto"
)

// describe feeds stream to a reader in chunks, and describes the frames it finds.
func describe(stream string, chunk, maxWhole int) (found []string) {
	var r proto.Reader
	for p := range slices.Chunk([]byte(stream), chunk) {
		r.Feed(p)
		for r.Next(maxWhole) {
			switch f := &r.Frame; {
			case f.Op == proto.Payload:
			case f.Partial:
				found = append(found, fmt.Sprintf("part of %s", f.Subject))
			case f.Op == proto.Pub || f.Op == proto.Msg:
				found = append(found, fmt.Sprintf("%s|%s|%s|%q|%q", f.Subject, f.SID, f.Reply, f.Header(), f.Data()))
			default:
				found = append(found, fmt.Sprintf("%d %s", f.Op, f.Args))
			}
		}
		clear(p) // The caller may use its buffer again.
	}
	return found
}

func TestReaderFindsFramesAtAnyChunkSize(t *testing.T) {
	stream := "MSG a 1 6\r\nPONG\r\n\r\n" + "PING\r\n" +
		"HMSG a 1 reply 12 21\r\nNATS/1.0\r\n\r\nINFO {}\r\n\r\n" + "+OK\r\n" +
		"pub  a\tr\t0 \r\n\r\n" + "SUB a 12\r\n" + "LMSG a + reply q 4\r\nPING\r\n" +
		"HPUB a 2 2\r\n\r\n\r\n" + "PUB a b\r\n" + "MSG a 1 9000000000\r\n" + "\n" + "LS+ a q 1\r\n"
	line := func(op proto.Op, args string) string { return fmt.Sprintf("%d %s", op, args) }
	want := []string{
		`a|1||""|"PONG\r\n"`, line(proto.Ping, ""), `a|1|reply|"NATS/1.0\r\n\r\n"|"INFO {}\r\n"`, line(proto.OK, ""),
		`a||r|""|""`, line(proto.Sub, "a 12"), line(proto.LeafMsg, ""), `a|||"\r\n"|""`,
		line(proto.Malformed, ""), line(proto.Malformed, ""), line(proto.Other, ""), line(proto.Other, ""),
	}
	for chunk := 1; chunk <= len(stream); chunk++ {
		require.Equal(t, want, describe(stream, chunk, proto.Whole), "chunk %d", chunk)
	}
}

func TestReaderReturnsALargeMessageInParts(t *testing.T) {
	stream := "MSG large 1 20\r\nPING\r\nPING\r\nPING\r\nab\r\nMSG small 1 2\r\nab\r\n"
	assert.Equal(t, []string{"part of large", `small|1||""|"ab"`}, describe(stream, 3, 10))
}

func TestExtend(t *testing.T) {
	const frame = "PUB a 3\r\nabc\r\n"
	for name, tc := range map[string]struct {
		rest              string
		maxBytes, wantRun int
	}{
		"takes other sizes":        {frame + "PUB a 1\r\nx\r\n" + frame, proto.Whole, 4},
		"stops at another subject": {frame + "PUB b 3\r\nabc\r\n", proto.Whole, 2},
		"stops at a reply subject": {"PUB a 3 3\r\nabc\r\n", proto.Whole, 1},
		"stops at a large message": {"PUB a 6\r\nabcdef\r\n", proto.Whole, 1},
		"stops at a part":          {frame + frame[:len(frame)-1], proto.Whole, 2},
		"stops at its limit":       {strings.Repeat(frame, 5), len(frame) + 1, 2},
	} {
		var r proto.Reader
		r.Feed([]byte(frame + tc.rest))
		require.True(t, r.Next(proto.Whole))
		assert.Equal(t, tc.wantRun, r.Extend(5, tc.maxBytes), name)
		assert.Equal(t, tc.wantRun, strings.Count(string(r.Bytes), "PUB"), name)
	}
}

func TestStatus(t *testing.T) {
	const header = "NATS/1.0 408 Request Timeout\r\nNats-Pending-Messages: 7\r\n\r\n"
	var got []string
	for f := range proto.Frames(fmt.Appendf(nil, "HMSG a 1 %d %[1]d\r\n%s\r\nHMSG a 1 %[1]d %[3]d\r\n%[2]sx\r\nMSG a 1 0\r\n\r\n", len(header), header, len(header)+1)) {
		code, description := f.Status()
		got = append(got, fmt.Sprintln(code, description, f.HeaderNumber("Nats-Pending-Messages")))
	}
	assert.Equal(t, []string{"408 Request Timeout 7\n", "0  7\n", "0  -1\n"}, got)
}

func TestServerError(t *testing.T) {
	require.ErrorIs(t, proto.ParseError([]byte("'Authorization Violation'"), "a"), nats.ErrAuthorization)
	require.ErrorIs(t, proto.ParseError([]byte("'maximum connections exceeded'")), nats.ErrMaxConnectionsExceeded)

	err := proto.ParseError([]byte("'no user with hunter2\x1b[2J'"), "hunter2", "")
	require.EqualError(t, err, `nats: no user with xxxxx\x1b[2J`)
	assert.NoError(t, errors.Unwrap(err))
}

func BenchmarkReader(b *testing.B) {
	const messages = 200
	for name, line := range map[string]func(i int) (subject string, size int){
		"alike":    func(int) (string, int) { return "orders.created", 128 },
		"sizes":    func(i int) (string, int) { return "orders.created", 160 - i&63 },
		"subjects": func(i int) (string, int) { return fmt.Sprint("orders.", i), 128 },
	} {
		var buf []byte
		for i := range messages {
			subject, size := line(i)
			buf = fmt.Appendf(buf, "MSG %s 12 %d\r\n%s\r\n", subject, size, strings.Repeat("x", size))
		}
		b.Run(name, func(b *testing.B) {
			var r proto.Reader
			for b.Loop() {
				for r.Feed(buf); r.Next(proto.Whole); {
					r.Extend(proto.Whole, proto.Whole)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*messages), "ns/msg")
		})
	}
}
