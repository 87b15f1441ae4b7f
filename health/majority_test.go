package health_test

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/health"
)

// reaching is a server that gets replies from the servers with these one-letter IDs,
// of which it is the first, and from one in another cluster. A server's name is its ID
// in lower case, so "A" is "a" after a restart.
func reaching(ids string) health.Server {
	return health.Server{ID: ids[:1], Cluster: "c", InUse: true, Replies: func(context.Context, string, []byte) iter.Seq2[[]byte, error] {
		return func(yield func([]byte, error) bool) {
			more := yield([]byte(`{"server":{"id":"far","cluster":"other"}}`), nil)
			for i := 0; more && i < len(ids); i++ {
				more = yield(fmt.Appendf(nil, `{"server":{"id":"%c","name":"%c","cluster":"c"}}`, ids[i], unicode.ToLower(rune(ids[i]))), nil)
			}
		}
	}}
}

func TestMajorityKnowsARestartedServerByItsName(t *testing.T) {
	for _, c := range []struct {
		before, after string
		passes        bool
	}{
		{"abc", "bC", true},
		{"abc", "BC", true},
		{"abcde", "CDE", true},
		{"abc", "C", false},
		{"abcde", "DE", false},
		{"abc", "bx", false},
	} {
		check := health.Majority()
		require.NoError(t, check.Run(t.Context(), reaching(c.before)))
		assert.Equal(t, c.passes, check.Run(t.Context(), reaching(c.after)) == nil, "%+v", c)
	}
}

func TestMajorityFollowsTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := health.Majority()
		passes := func(ids string) bool { return check.Run(t.Context(), reaching(ids)) == nil }
		assert.True(t, passes("abcde"))
		assert.False(t, passes("ab"), "the smaller side")
		assert.True(t, passes("cde"), "the larger side")
		assert.False(t, passes("ab"), "the smaller side, once the larger is the cluster")
		assert.True(t, passes("xyz"), "all replaced")
		assert.True(t, passes("xy"), "one has left")
		assert.False(t, passes("x"), "half")
		time.Sleep(time.Minute + time.Second)
		assert.True(t, passes("x"), "it has shrunk for good")
	})
}
