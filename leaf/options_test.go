package leaf

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReconnectInterval(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		given server.LeafNodeOpts
		want  time.Duration
	}{
		"short by default":           {want: reconnectInterval},
		"the user's":                 {server.LeafNodeOpts{ReconnectInterval: time.Hour}, time.Hour},
		"left alone for native ones": {server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{{}}}, 0},
	} {
		opts, err := serverOptions(&server.Options{LeafNode: tc.given}, nil, 0)
		require.NoError(t, err)
		assert.Equal(t, tc.want, opts.LeafNode.ReconnectInterval, name)
	}
}

func TestSystemAccountComesFromTheOperator(t *testing.T) {
	t.Parallel()
	operator, err := nkeys.CreateOperator()
	require.NoError(t, err)
	system, err := nkeys.CreateAccount()
	require.NoError(t, err)
	id, err := operator.PublicKey()
	require.NoError(t, err)
	claims := jwt.NewOperatorClaims(id)
	claims.SystemAccount, err = system.PublicKey()
	require.NoError(t, err)
	token, err := claims.Encode(operator)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "leaf.conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "operator: %q", token), 0o600))
	parsed, err := server.ProcessConfigFile(file)
	require.NoError(t, err)
	require.NotEmpty(t, parsed.SystemAccount)

	built, err := serverOptions(&server.Options{TrustedOperators: []*jwt.OperatorClaims{claims}}, nil, 0)
	require.NoError(t, err)
	assert.Equal(t, parsed.SystemAccount, built.SystemAccount)
}
