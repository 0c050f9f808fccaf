package monitor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachKeyIsLoggedOnceAndTheLogIsBounded(t *testing.T) {
	m := New(nil)
	var logged []string
	m.LogTo(func(message string) { logged = append(logged, message) })
	m.Warn("key", "first")
	m.Warn("key", "second")
	require.Equal(t, []string{"first"}, logged)
	for i := range 2 * maxWarnings {
		m.Warn(fmt.Sprint(i), "another")
	}
	require.Len(t, logged, maxWarnings)
	require.Contains(t, logged[maxWarnings-1], "this is the last")
}
