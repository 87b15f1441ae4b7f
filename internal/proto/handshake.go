package proto

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/clientmark"
)

// Info is a server's INFO.
type Info struct {
	nats.ServerInfo
	// What a hub tells a leaf node: its S2 mode, its peers, and that the login is accepted.
	Compression string   `json:"compression"`
	LeafURLs    []string `json:"leafnode_urls"`
	LeafWSURLs  []string `json:"ws_connect_urls"`
	Accepted    bool     `json:"connect_info"`
	// Relay is the ID of the natscout relay that has passed the INFO on, if one has.
	Relay string `json:"natscout_relay"`
	// NoticeRepeated says that the server has sent more than one lame duck notice. Inherit sets it.
	NoticeRepeated bool `json:"-"`
	// JSON is the argument as it was sent.
	JSON []byte `json:"-"`
}

// ParseInfo reads the argument of an INFO line.
func ParseInfo(arg []byte) (Info, error) {
	info := Info{JSON: append([]byte(nil), arg...)}
	if err := json.Unmarshal(arg, &info); err != nil {
		return Info{}, fmt.Errorf("malformed INFO: %w", err)
	}
	return info, nil
}

// Inherit takes from an earlier INFO of the same server the lists that i lacks,
// and its lame duck mode. It leaves JSON as it is.
func (i *Info) Inherit(earlier Info) {
	i.NoticeRepeated = i.LameDuckMode && earlier.LameDuckMode || earlier.NoticeRepeated
	i.LameDuckMode = i.LameDuckMode || earlier.LameDuckMode
	if len(i.ConnectURLs) == 0 {
		i.ConnectURLs = earlier.ConnectURLs
	}
	if len(i.LeafURLs)+len(i.LeafWSURLs) == 0 {
		i.LeafURLs, i.LeafWSURLs = earlier.LeafURLs, earlier.LeafWSURLs
	}
}

// SendsLoginInfo reports whether the server follows each login with an INFO. Before 2.12
// it did so only if something had changed since its greeting.
func (i Info) SendsLoginInfo() bool {
	var major, minor int
	_, _ = fmt.Sscanf(i.Version, "%d.%d", &major, &minor) // An unknown version counts as an old one.
	return major > 2 || major == 2 && minor >= 12
}

// LineWith is [Info.Line] with more JSON fields, which win over those of the same name.
func (i Info) LineWith(fields string) []byte {
	if fields == "" {
		return i.Line()
	}
	own := bytes.TrimSuffix(bytes.TrimSpace(i.JSON), []byte("}"))
	if bytes.Contains(own, []byte(":")) {
		fields = "," + fields
	} else {
		own = []byte("{") // The argument was an empty object, or null.
	}
	return fmt.Appendf(nil, "INFO %s%s}\r\n", own, fields)
}

// Line returns the INFO as a protocol line.
func (i Info) Line() []byte { return fmt.Appendf(nil, "INFO %s\r\n", i.JSON) }

// Credentials are the fields of a CONNECT that log in.
type Credentials struct {
	JWT       string `json:"jwt,omitempty"`
	NKey      string `json:"nkey,omitempty"`
	Signature string `json:"sig,omitempty"`
	User      string `json:"user,omitempty"`
	Password  string `json:"pass,omitempty"`
	Token     string `json:"auth_token,omitempty"`
}

// Client holds the options of nats.go that its CONNECT carries.
type Client struct {
	Name                      string
	Verbose, Pedantic, NoEcho bool
	Mark                      clientmark.Mark
	Spread                    clientmark.Spread
}

// Connect returns the CONNECT line that nats.go would send to this server, with the mark.
func (c Client) Connect(info Info, tlsRequired bool, creds Credentials) ([]byte, error) {
	if c.NoEcho && info.Proto < 1 {
		return nil, nats.ErrNoEchoNotSupported
	}
	arg, err := json.Marshal(struct {
		Verbose  bool `json:"verbose"`
		Pedantic bool `json:"pedantic"`
		Credentials
		TLSRequired  bool   `json:"tls_required"`
		Name         string `json:"name"`
		Lang         string `json:"lang"`
		Version      string `json:"version"`
		Protocol     int    `json:"protocol"`
		Echo         bool   `json:"echo"`
		Headers      bool   `json:"headers"`
		NoResponders bool   `json:"no_responders"`
	}{
		Verbose: c.Verbose, Pedantic: c.Pedantic, Credentials: creds, TLSRequired: tlsRequired,
		Name: c.Name, Lang: nats.LangString, Version: c.Spread.AddTo(clientmark.Write(nats.Version, c.Mark)), Protocol: 1,
		Echo: !c.NoEcho, Headers: info.Headers, NoResponders: info.Headers,
	})
	return fmt.Appendf(nil, "CONNECT %s\r\n", arg), err
}
