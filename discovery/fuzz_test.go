package discovery_test

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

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

func FuzzParseRecords(f *testing.F) {
	for _, list := range []string{
		"a:1 # first\n\n[::1]:2\n{\"url\":\"b\"} // c\nbad url\n", "[\n\"a\",\n{\"url\":\"b\",\"port\":\"1\"},\n3,\n]", "# none", "\xff\xfea\x00",
		`[{"targets":["a:1"],"labels":{"zone":1}}]`, "url\n\"a:1\", 'b:2';wss://c/d,e\n", "servers:\n- a", "{\n\"url\":\"a\",\"weight\":3.0\n}",
	} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		want, err := discovery.ParseRecords([]byte(list))
		if err != nil {
			require.True(t, text.Printable(err.Error()), "%q", err)
			_, partial := errors.AsType[*discovery.SkippedError](err)
			require.Equal(t, partial, len(want) > 0, "bad records alone must not empty the list")
		}
		for _, s := range want {
			require.NotContains(t, s.URL, "@")
		}
		if !utf8.ValidString(list) || strings.ContainsAny(list, "\r\x00") {
			return
		}
		windows := "\ufeff" + strings.ReplaceAll(list, "\n", "\r\n")
		for _, saved := range []string{windows, inUTF16(binary.LittleEndian, windows)} {
			got, gotErr := discovery.ParseRecords([]byte(saved))
			require.Equal(t, err, gotErr)
			require.Equal(t, want, got)
		}
	})
}
