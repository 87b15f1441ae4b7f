package doctor

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

func publicKey(t *testing.T, u testbed.User) string {
	key, err := nkeys.FromSeed([]byte(u.Seed))
	require.NoError(t, err)
	public, err := key.PublicKey()
	require.NoError(t, err)
	return public
}

func TestARefusedLoginIsNamedWithoutItsSecret(t *testing.T) {
	op, other := testbed.NewOperator(t), testbed.NewOperator(t)
	past, future := time.Date(2020, time.March, 4, 5, 6, 0, 0, time.UTC), time.Date(2200, time.March, 4, 5, 6, 0, 0, time.UTC)
	expired, foreign, endless := op.NewUserUntil(past), other.NewUserUntil(future), other.NewUserUntil(future.AddDate(9000, 0, 0))
	byJWT, byKey := testbed.StartServer(t, op.Option()), testbed.StartServer(t, testbed.NKey(publicKey(t, foreign)))
	for name, tt := range map[string]struct {
		server *testbed.Server
		login  discovery.Login
		want   Login
		cause  string
	}{
		"password":      {byKey, discovery.Login{User: "app\x1b", Password: "s3cret"}, Login{Method: ByPassword, User: `app\x1b`}, `user "app\x1b"`},
		"token":         {byKey, discovery.Login{Token: "s3cret"}, Login{Method: ByToken}, "a token"},
		"token as user": {byKey, discovery.Login{User: "s3cret", Token: "s3cret"}, Login{Method: ByToken}, "a token"},
		"nkey":          {byKey, discovery.Login{Seed: expired.Seed}, Login{Method: ByNKey, NKey: publicKey(t, expired)}, publicKey(t, expired)},
		"malformed JWT": {byJWT, discovery.Login{JWT: "eyJs3cret", Seed: expired.Seed}, Login{Method: ByJWT}, "a malformed JWT"},
		"expired JWT": {
			byJWT, discovery.Login{JWT: expired.JWT, Seed: expired.Seed},
			Login{Method: ByJWT, NKey: publicKey(t, expired), Expires: &past}, "expired on 2020-03-04 at 05:06 UTC",
		},
		"another operator's JWT": {
			byJWT, discovery.Login{JWT: foreign.JWT, Seed: foreign.Seed},
			Login{Method: ByJWT, NKey: publicKey(t, foreign), Expires: &future}, "expires on 2200-03-04",
		},
		"expiry after 9999": {
			byJWT, discovery.Login{JWT: endless.JWT, Seed: endless.Seed},
			Login{Method: ByJWT, NKey: publicKey(t, endless)}, publicKey(t, endless),
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := examineOne(t, tt.server.URL(), discovery.Settings{Login: &tt.login})
			assert.Contains(t, requireFault(t, got, LoginRefused).Cause, tt.cause)
			assert.Equal(t, &tt.want, got.Login)
			data, err := json.Marshal(got)
			require.NoError(t, err)
			for _, secret := range []string{"s3cret", "eyJ", expired.Seed, foreign.Seed} {
				assert.NotContains(t, string(data), secret)
			}
		})
	}
}
