package proto_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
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

// FuzzReader checks that no chunking, splitting or extending changes the bytes, the
// number of messages or the lines between them.
func FuzzReader(f *testing.F) {
	f.Add([]byte("PUB a 6\r\nPING\r\n\r\nPUB a 6\r\nPONG\r\n\r\nPING\r\nHMSG a 1 2 3\r\nabc\r\nmsg a 1 9\r\nab"), []byte{3, 40}, uint8(200))
	f.Add([]byte("PUB a 1\r\nx\r\nPUB a 6\r\nPING\r\n\r\nPUB a 2 0\r\n\r\nPUB a \r\nPUB 1234\nPUB 1\r\nPING\r\n"), []byte{60}, uint8(2))
	f.Add([]byte("LMSG a 0\n\r\nSUB a 1\r\nPI"), []byte{}, uint8(0))
	isMessage := func(op proto.Op) bool { return op == proto.Pub || op == proto.Msg || op == proto.LeafMsg }
	f.Fuzz(func(t *testing.T, stream, chunks []byte, maxWhole uint8) {
		var want, got []string
		whole := 0
		for f := range proto.Frames(stream) {
			whole += len(f.Bytes)
			f.Status()
			if isMessage(f.Op) {
				want = append(want, "message")
			} else {
				want = append(want, string(f.Bytes))
			}
		}

		var r proto.Reader
		src, read := bytes.NewReader(stream[:whole]), []byte{}
		for i := 0; src.Len() > 0; i++ {
			size := 1
			if len(chunks) > 0 {
				size += int(chunks[i%len(chunks)])
			}
			_, err := r.Fill(io.LimitReader(src, int64(size)), make([]byte, size))
			require.NoError(t, err)
			for r.Next(int(maxWhole)) {
				switch {
				case r.Op == proto.Payload:
				case !isMessage(r.Op):
					got = append(got, string(r.Bytes))
				case r.Partial:
					got = append(got, "message")
				default:
					got = append(got, slices.Repeat([]string{"message"}, r.Extend(proto.Whole, proto.Whole))...)
				}
				read = append(read, r.Bytes...)
			}
		}
		require.Equal(t, want, got)
		require.Equal(t, string(stream[:whole]), string(read))
	})
}

// FuzzLineWith checks that the added fields win, and that all others stay.
func FuzzLineWith(f *testing.F) {
	for _, arg := range []string{`{"server_id":"A","nonce":"n","connect_urls":["a:1"],"LDM":false}`, "{ }", `{"a":{}}`, "null"} {
		f.Add(arg)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		want, err := proto.ParseInfo([]byte(arg))
		if err != nil || strings.Contains(arg, "\n") {
			return
		}
		line := want.LineWith(`"connect_urls":null,"nonce":"-","ldm":true`)
		require.Equal(t, len(line)-1, bytes.IndexByte(line, '\n'), "INFO is one line")
		op, rewritten := proto.Parse(line)
		require.Equal(t, proto.InfoOp, op)
		got, err := proto.ParseInfo(rewritten)
		require.NoError(t, err, "%q", line)
		want.ConnectURLs, want.Nonce, want.LameDuckMode, want.JSON = nil, "-", true, got.JSON
		require.Equal(t, want, got)
	})
}

// FuzzStatus compares a status and its numbers with what nats.go reads in them.
func FuzzStatus(f *testing.F) {
	f.Add(uint16(408), "Request Timeout", uint32(7), "")
	f.Add(uint16(503), "", uint32(0), "x")
	f.Fuzz(func(t *testing.T, code uint16, description string, pending uint32, data string) {
		code, pending = 100+code%900, pending%1e9
		if strings.ContainsAny(description, "\r\n") || description != strings.TrimSpace(description) {
			return
		}
		header := strings.TrimSpace(fmt.Sprint("NATS/1.0 ", code, " ", description)) + fmt.Sprintf("\r\nNats-Pending-Messages: %d\r\n\r\n", pending)
		want, err := nats.DecodeHeadersMsg([]byte(header))
		require.NoError(t, err)

		var r proto.Reader
		r.Feed(fmt.Appendf(nil, "HMSG a 1 %d %d\r\n%s%s\r\n", len(header), len(header+data), header, data))
		require.True(t, r.Next(proto.Whole))
		require.Equal(t, data, string(r.Data()))
		require.Equal(t, want.Get("Nats-Pending-Messages"), strconv.Itoa(r.HeaderNumber("Nats-Pending-Messages")))
		gotCode, gotDescription := r.Status()
		if data != "" {
			require.Zero(t, gotCode, "a message with data is no status")
			return
		}
		require.Equal(t, want.Get("Status"), strconv.Itoa(gotCode))
		require.Equal(t, want.Get("Description"), gotDescription)
	})
}
