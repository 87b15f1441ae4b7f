package proto_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/proto"
)

func FuzzParseInfo(f *testing.F) {
	f.Add([]byte(`INFO {"server_id":"A","proto":1,"headers":true,"connect_urls":["a:1"],"ws_connect_urls":["b:2"],"ldm":true}`), "name")
	f.Add([]byte("info\t{} \r"), "a\r\nPUB x 0")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		line, _, _ := bytes.Cut(data, []byte("\n"))
		op, arg := proto.Parse(line)
		info, err := proto.ParseInfo(arg)
		if op != proto.InfoOp || err != nil {
			return
		}
		op, arg = proto.Parse(info.Line())
		require.Equal(t, proto.InfoOp, op)
		again, err := proto.ParseInfo(arg)
		require.NoError(t, err)
		clear(line) // an Info must outlive the buffer that it was read from
		require.Equal(t, again, info)

		connect, err := proto.Client{Name: name}.Connect(info, false, proto.Credentials{Token: name})
		require.NoError(t, err)
		require.Equal(t, len(connect)-2, bytes.IndexAny(connect, "\r\n"), "CONNECT is one line")
		_, arg = proto.Parse(connect)
		var sent struct{ Headers bool }
		require.NoError(t, json.Unmarshal(arg, &sent))
		require.Equal(t, info.Headers, sent.Headers)
	})
}

// FuzzScanner compares the scanner, at any chunking and limit, with a plain
// walk over the whole stream.
func FuzzScanner(f *testing.F) {
	f.Add([]byte("PUB a 6\r\nPING\r\n\r\nPUB a 6\r\nPONG\r\n\r\nPING\r\nHMSG a 1 2 3\r\nabc\r\nmsg a 1 9\r\nab"), []byte{3, 40}, uint8(200))
	f.Add([]byte("PUB a 1\r\nx\r\nPUB a 6\r\nPING\r\n\r\nPUB a 2 0\r\n\r\nPUB a \r\nPUB 1234\nPUB 1\r\nPING\r\n"), []byte{60}, uint8(200))
	f.Add([]byte("LMSG a 0\n\r\nSUB a 1\r\nPI"), []byte{}, uint8(0))
	f.Fuzz(func(t *testing.T, stream, chunks []byte, limit uint8) {
		var want, got []int // where the lines that are no messages start
		next := 0
		for next < len(stream) && bytes.IndexByte(stream[next:], '\n') >= 0 {
			line := stream[next : next+bytes.IndexByte(stream[next:], '\n')+1]
			if size := proto.PayloadSize(line); size >= 0 {
				next += size + 2
			} else {
				want = append(want, next)
			}
			next += len(line)
		}

		var s proto.Scanner
		read := 0
		for i, arrived := 0, 0; arrived < len(stream); i++ {
			if arrived++; len(chunks) > 0 {
				arrived = min(len(stream), arrived+int(chunks[i%len(chunks)]))
			}
			for {
				n, line := s.Next(stream[read:arrived], int(limit)+1)
				if line != nil {
					got = append(got, read+n)
				}
				if read += n + len(line); n+len(line) == 0 {
					break
				}
			}
		}
		require.Equal(t, want, got)
		require.Equal(t, min(next, len(stream)), read)
		require.Equal(t, next <= len(stream), s.Between())
	})
}
