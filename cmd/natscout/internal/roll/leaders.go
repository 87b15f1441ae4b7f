package roll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
)

// answerTime limits a request to JetStream. One that is lost is sent again after the next look.
const answerTime = 2 * time.Second

// accounts holds a connection to each account for which there is a login, by the account's name.
type accounts map[string]*nats.Conn

func (a accounts) close() {
	for _, conn := range a {
		conn.Close()
	}
}

// logIn connects each login. The connections last for one step, so no restart meets them.
func (o *Operator) logIn(ctx context.Context) (accounts, error) {
	conns := accounts{}
	for _, login := range o.Logins {
		conn, account, err := o.System.LoginAs(ctx, login.Login)
		if err != nil {
			conns.close()
			return nil, fmt.Errorf("%s: %w", login.Label, err)
		}
		if earlier := conns[account]; earlier != nil {
			earlier.Close()
		}
		conns[account] = conn
	}
	return conns, nil
}

// checkLogins finds a wrong login before anything has been changed. It also learns whose
// consumers can be moved without their streams, since that takes the account's login.
func (o *Operator) checkLogins(ctx context.Context, state cluster.State) error {
	conns, err := o.logIn(ctx)
	defer conns.close()
	o.Accept.consumersOf = map[string]bool{}
	for account := range conns {
		o.Accept.consumersOf[account] = movesConsumers(state)
	}
	return err
}

// transferable returns the groups that a server leads, and that another replica could lead.
func transferable(state cluster.State, server string) []cluster.Group {
	return slices.DeleteFunc(state.Led(server), func(g cluster.Group) bool {
		return !slices.ContainsFunc(g.Replicas, func(r cluster.Replica) bool { return r.Current && r.Server != server })
	})
}

// handOver has a server step down wherever there is a login for that, and waits for the new
// leaders. It returns how many leaderships have changed hands.
func (o *Operator) handOver(ctx context.Context, server cluster.Server) (int, error) {
	conns, err := o.logIn(ctx)
	if err != nil {
		return 0, err
	}
	defer conns.close()

	connFor := func(g cluster.Group) *nats.Conn {
		if g.Kind == cluster.KindMeta {
			return o.System.Conn().Conn
		}
		return conns[g.Account]
	}
	asked := map[cluster.GroupID]bool{}
	var kept []cluster.Group
	err = o.await(ctx, server.Name, server.Name+" is not drained", func() (string, error) {
		state, err := o.System.Read(ctx)
		if err != nil {
			return "", err
		}
		var awaited []cluster.Group
		kept = nil
		for _, g := range transferable(state, server.Name) {
			if connFor(g) == nil {
				kept = append(kept, g)
			} else {
				awaited, asked[g.GroupID] = append(awaited, g), true
			}
		}
		// The meta group is listed first and goes last, since no request is served during its election.
		due := awaited
		if len(due) > 1 && due[0].Kind == cluster.KindMeta {
			due = due[1:]
		}
		_, failure := askAtRate(ctx, o, firstBatch(o, due), func(g cluster.Group) error { return stepDown(ctx, connFor(g), g.GroupID) })
		// An election can go to this server again.
		for _, g := range state.Groups {
			if asked[g.GroupID] && g.Leader == "" {
				awaited = append(awaited, g)
			}
		}
		switch {
		case len(awaited) == 0:
			return "", nil
		case failure != nil:
			return fmt.Sprintf("%s still leads %s; %v", server.Name, cluster.Names(awaited), failure), nil
		}
		return fmt.Sprintf("%s is handing over %s", server.Name, cluster.Names(awaited)), nil
	})
	if err == nil && len(kept) > 0 {
		message := fmt.Sprintf("leaves %s to lame duck mode, for want of a login: %s", count(len(kept), "leadership"), cluster.Names(kept))
		o.report(Event{Kind: Staying, Server: server.Name, Message: message})
	}
	return len(asked), err
}

func stepDown(ctx context.Context, conn *nats.Conn, g cluster.GroupID) error {
	switch g.Kind {
	case cluster.KindMeta:
		return askJetStream(ctx, conn, nil, "META.LEADER.STEPDOWN")
	case cluster.KindStream:
		return askJetStream(ctx, conn, nil, "STREAM.LEADER.STEPDOWN", g.Stream)
	default:
		return askJetStream(ctx, conn, nil, "CONSUMER.LEADER.STEPDOWN", g.Stream, g.Consumer)
	}
}

// askJetStream sends a request to the API, and returns the error in its answer.
func askJetStream(ctx context.Context, conn *nats.Conn, body []byte, verb string, names ...string) error {
	subject := "$JS.API." + verb
	for _, name := range names {
		if name == "" || strings.ContainsAny(name, ".*> \t\r\n") {
			return fmt.Errorf("%s: the name %q cannot be part of a subject", verb, name)
		}
		subject += "." + name
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, subject, body)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer on %s, which the user may have no permission for", subject)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	var answer struct {
		Error *struct {
			Description string `json:"description"`
		} `json:"error"`
	}
	if err := json.Unmarshal(msg.Data, &answer); err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	if answer.Error != nil {
		return fmt.Errorf("%s: %s", subject, answer.Error.Description)
	}
	return nil
}
