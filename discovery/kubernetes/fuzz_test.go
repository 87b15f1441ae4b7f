package kubernetes

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

// FuzzSlices checks that any two EndpointSlices give a sorted list that can be
// dialled and shown, and that a slice which is there twice adds no server.
func FuzzSlices(f *testing.F) {
	f.Add(
		`{"ports":[{"name":"nats","port":4222},{"name":"x","port":1,"protocol":"UDP"}],"endpoints":[{"addresses":["127.0.0.2"],"zone":"z","nodeName":"n","targetRef":{"name":"p","uid":"u"},"conditions":{"ready":false,"serving":true,"terminating":true}},{"addresses":["x"]}]}`,
		`{"ports":[{"name":"nats","port":4222}],"endpoints":[{"addresses":["::1"],"hostname":"h","targetRef":{"uid":"u"}}]}`, "")
	f.Add(`{"endpoints":[{"addresses":["::ffff:127.0.0.1"]}]}`, `{"ports":[{"name":"a\u001b","port":1}],"endpoints":[{}]}`, "4222")
	f.Add(`{"ports":[{"name":"a\u001b","port":1}],"endpoints":[{}]}`, `{"endpoints":[{}]}`, "")
	f.Fuzz(func(t *testing.T, first, second, port string) {
		var one, two slice
		if json.Unmarshal([]byte(first), &one) != nil || json.Unmarshal([]byte(second), &two) != nil || !text.Printable(port) {
			return
		}
		a := api{backend: &backend{service: "nats", scheme: "nats", port: port}, namespace: "ns", server: &url.URL{Host: "127.0.0.1"}}
		servers, warnings, err := a.servers(map[string]*slice{"1": &one, "2": &two})
		for _, err := range append(warnings, err) {
			require.True(t, err == nil || text.Printable(err.Error()), "%q", err)
		}
		var addrs []netip.AddrPort
		for _, s := range servers {
			_, err := address.Parse(s.URL)
			require.NoError(t, err)
			require.True(t, text.Printable(s.Name+s.Zone+s.Labels[NodeLabel]))
			addr := netip.MustParseAddrPort(strings.TrimPrefix(s.URL, "nats://"))
			require.Contains(t, s.LastAddrs, addr.Addr())
			addrs = append(addrs, addr)
		}
		require.True(t, slices.IsSortedFunc(addrs, netip.AddrPort.Compare))

		again, _, _ := a.servers(map[string]*slice{"1": &one, "2": &two, "3": &two})
		require.Len(t, again, len(servers))
	})
}
