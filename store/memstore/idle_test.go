package memstore_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store/memstore"
)

func TestAnOpenStoreOwnsNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	do(t, open(t, 0), set("k", "v", time.Hour))
	goleak.VerifyNone(t, before)
}

func TestAStoreThatIsNeverClosedIsCollected(t *testing.T) {
	const size = 8 << 20
	before := liveHeap()
	s := memstore.New(memstore.Options{})
	do(t, s, set("k", strings.Repeat("x", size), time.Hour))
	require.Greater(t, liveHeap()-before, int64(size/2))
	runtime.KeepAlive(s)
	assert.Eventually(t, func() bool { return liveHeap()-before < size/2 }, 10*time.Second, 10*time.Millisecond)
}
