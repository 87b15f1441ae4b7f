package discovery_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

func FuzzParseRecord(f *testing.F) {
	for _, record := range []string{
		"\ufeffa:4222\r\n", `{"Op":0,"Addr":"a:1"}`, `{"url":"u:p@a"}`, `{"url":"a","source":"x","Settings":{"Login":{}}}`,
		`{"url":"wss://a/b?c","name":"n","zone":"z","priority":-1,"weight":2,"draining":true,"profile":"p","labels":{"k":"v"}}`,
	} {
		f.Add([]byte(record))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := discovery.ParseRecord(data)
		if err != nil {
			require.True(t, text.Printable(err.Error()), "%q", err)
			return
		}
		require.Zero(t, s.Settings)
		require.Empty(t, s.Source)
		require.GreaterOrEqual(t, s.Weight, 0)
		require.True(t, text.Printable(s.URL+s.Name+s.Zone+s.Profile))
		if len(data) > address.MaxLength/4 {
			return // escaping may take it past a limit
		}
		addr, err := address.Parse(s.URL)
		require.NoError(t, err)
		require.Nil(t, addr.User)

		stored, err := discovery.MarshalRecord(s)
		require.NoError(t, err)
		again, err := discovery.ParseRecord(stored)
		require.NoError(t, err)
		if len(s.Labels) == 0 {
			s.Labels = nil
		}
		require.Equal(t, s, again)
	})
}
