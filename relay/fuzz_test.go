package relay

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/proto"
)

// FuzzHello checks that a server reads the relay's login, and no other, in what
// becomes of a local CONNECT.
func FuzzHello(f *testing.F) {
	f.Add([]byte(`CONNECT {"verbose":false,"protocol":1,"auth_token":"local","name":"a\r\nb"}`))
	f.Add([]byte("connect {\"USER\":\"local\",\r\"Pa\u017fs\":\"p\",\"n\u212aey\":\"k\",\"x\":[1,\r2]}"))
	f.Add([]byte(`CONNECT null`))
	f.Fuzz(func(t *testing.T, line []byte) {
		login := proto.Credentials{Token: "upstream"}
		for _, cfg := range []*Config{{}, {Token: "local"}} {
			h, err := parseHello(line, cfg)
			if err != nil {
				continue
			}
			if cfg.Token != "" {
				require.Zero(t, h.own)
				var shown proto.Credentials
				_, arg := proto.Parse(line)
				require.NoError(t, json.Unmarshal(arg, &shown))
				require.Contains(t, []string{shown.Token, shown.User, shown.Password}, cfg.Token)
			}

			sent, err := h.Connect(proto.Info{}, false, login)
			require.NoError(t, err)
			require.Equal(t, len(sent)-2, bytes.IndexAny(sent, "\r\n"), "CONNECT is one line")
			op, arg := proto.Parse(sent)
			require.Equal(t, proto.Connect, op)
			var read proto.Credentials
			require.NoError(t, json.Unmarshal(arg, &read))
			require.Equal(t, login, read)
		}
	})
}
