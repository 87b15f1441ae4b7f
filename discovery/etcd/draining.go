package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
	"github.com/natscout/natscout/internal/text"
)

// mark is added to a record beside "draining".
type mark struct {
	Original []byte `json:"natscout_original"` // It is put back when the mark is cancelled.
	ServerID string `json:"natscout_drained"`
}

// markOf returns the zero mark for a value that has none.
func markOf(value []byte) mark {
	var m mark
	if json.Unmarshal(value, &m) != nil || m.Original == nil {
		return mark{}
	}
	return m
}

// withMark returns the value of a valid record with the mark. An object keeps its fields,
// which other tools may read. The mark's come last, and so win.
func withMark(value []byte, serverID string) ([]byte, error) {
	object := bytes.TrimSpace(text.Decode(value))
	if !bytes.HasPrefix(object, []byte("{")) {
		url, _ := json.Marshal(string(object)) // A string always encodes.
		object = fmt.Appendf(nil, `{"url":%s}`, url)
	}
	fields, _ := json.Marshal(mark{Original: value, ServerID: serverID}) // So does a mark.
	marked := fmt.Appendf(nil, `%s,"draining":true,%s`, object[:len(object)-1], fields[1:])
	_, err := discovery.ParseRecord(marked) // It may have become too large.
	return marked, err
}

// withoutMark returns a value as it was before it was marked. If somebody has edited it since,
// it only loses the mark's fields.
func withoutMark(value []byte) []byte {
	m := markOf(value)
	if m.Original == nil {
		return value
	}
	if unedited, _ := withMark(m.Original, m.ServerID); bytes.Equal(value, unedited) {
		return m.Original
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(value, &fields) // markOf has read it as an object.
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		return slices.Contains([]string{"draining", "natscout_original", "natscout_drained"}, strings.ToLower(name))
	})
	edited, _ := json.Marshal(fields) // What was decoded encodes.
	return edited
}

// SetMark marks the records of one server or restores them, for register.SetMark.
func (b *backend) SetMark(ctx context.Context, serverKey, serverID string) (found bool, err error) {
	snap, err := b.read(ctx)
	if err != nil {
		return false, withEndpoints(b.client, err)
	}
	for _, r := range snap.records {
		if r.err != nil || r.server.Key() != serverKey {
			continue
		}
		found = found || serverID != "" || r.server.Labels[register.MarkLabel] != ""
		if err := b.setMark(ctx, r.key, serverKey, serverID); err != nil {
			return true, withEndpoints(b.client, fmt.Errorf("write %s: %w", text.Excerpt(r.key), err))
		}
	}
	return found, nil
}

// setMark changes the value at key and keeps its lease. It starts over if somebody else
// writes the key meanwhile.
func (b *backend) setMark(ctx context.Context, key, serverKey, serverID string) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	for {
		got, err := b.client.Get(ctx, key)
		if err != nil || len(got.Kvs) == 0 {
			return err
		}
		kv := got.Kvs[0]
		value := kv.Value
		switch r := parseRecord(kv); {
		case r.err != nil || r.server.Key() != serverKey:
		case r.server.Draining && markOf(value).Original == nil:
		case serverID == "":
			value = withoutMark(value)
		default:
			value, err = withMark(withoutMark(value), serverID)
		}
		if err != nil || bytes.Equal(value, kv.Value) {
			return err
		}
		put, err := b.client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key), "=", kv.ModRevision)).
			Then(clientv3.OpPut(key, string(value), clientv3.WithIgnoreLease())).
			Commit()
		if err != nil || put.Succeeded {
			return err
		}
	}
}
