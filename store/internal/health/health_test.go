package health_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kasket-go/kasket/store/internal/health"
)

func TestThreeFailuresInARowSkipAServerUntilItAnswers(t *testing.T) {
	var server health.Tracker
	for range 2 {
		for range 3 {
			assert.False(t, server.Skipped())
			server.Failed()
		}
		assert.True(t, server.Skipped())
		server.Answered()
	}
}
