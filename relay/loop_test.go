package relay

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlySubscriptionsThatFindLoopsAreRenamed(t *testing.T) {
	for line, want := range map[string]string{
		"LS+ $LDS.a\r\n":     "LS+ $LDS.A\r\n",
		"LS- $LDS.b q 1\r\n": "LS- $LDS.B q 1\r\n",
		"LS+ other\r\n":      "",
		"SUB $LDS.a 1\r\n":   "",
		"PING\r\n":           "",
	} {
		assert.Equal(t, want, string(renameLoopSubject([]byte(line), bytes.ToUpper)), line)
	}
}
