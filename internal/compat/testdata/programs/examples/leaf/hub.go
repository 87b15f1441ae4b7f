package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// nameSubject is where a service at each hub answers with the hub's name.
const nameSubject = "hub.name"

// hubConfig is an ordinary nats-server file. Port -1 means any free port.
const hubConfig = `
server_name: %q
listen: "127.0.0.1:-1"
websocket { listen: "127.0.0.1:-1", no_tls: true, compression: true }
leafnodes { listen: "127.0.0.1:-1", authorization { user: edge, password: %q } }
`

type hub struct {
	*server.Server
	service               *nats.Conn
	webSocketURL, leafURL string
}

func startHub(name, password string) (*hub, error) {
	opts := &server.Options{NoLog: true, NoSigs: true}
	if err := opts.ProcessConfigString(fmt.Sprintf(hubConfig, name, password)); err != nil {
		return nil, err
	}
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	h := &hub{Server: srv}
	if err := h.start(); err != nil {
		h.stop()
		return nil, fmt.Errorf("hub %s: %w", name, err)
	}
	// The server writes the ports that it got to its options.
	h.webSocketURL = fmt.Sprint("ws://127.0.0.1:", opts.Websocket.Port)
	h.leafURL = fmt.Sprint("nats://127.0.0.1:", opts.LeafNode.Port)
	return h, nil
}

func (h *hub) start() (err error) {
	const patience = 10 * time.Second
	if h.Start(); !h.ReadyForConnections(patience) {
		return fmt.Errorf("not ready within %v", patience)
	}
	if h.service, err = nats.Connect(h.ClientURL(), nats.NoReconnect()); err != nil {
		return err
	}
	_, err = h.service.Subscribe(nameSubject, func(m *nats.Msg) {
		_ = m.Respond([]byte(h.Name())) // the requester asks again
	})
	return err
}

func (h *hub) stop() {
	h.service.Close()
	h.Shutdown()
	h.WaitForShutdown()
}
