package memcachestore_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// withoutGAT spoils the command that memcached has had since 1.5.3.
type withoutGAT struct{ server io.Writer }

func (w withoutGAT) Write(p []byte) (int, error) {
	return w.server.Write(bytes.ReplaceAll(p, []byte("gat "), []byte("xxx ")))
}

func TestLastingMistakesSayWhatToChange(t *testing.T) {
	t.Parallel()
	users := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(users, []byte("app:secret\n"), 0o600))
	old := relay(t, testenv.StartMemcached(t).Addr, func(server io.Writer) io.Writer { return withoutGAT{server} })
	for _, c := range []struct{ addr, want string }{
		{testenv.StartMemcached(t, "-C").Addr, "without -C"},
		{testenv.StartMemcached(t, "-Y", users).Addr, "without -Y"},
		{old, "1.5.3 or later"},
		{testenv.StartRedis(t).Addr, "redisstore"},
	} {
		token := batch(store.GetOrSet, 1)[0]
		_, err := try(open(t, c.addr), patience, token, token)
		assert.ErrorIs(t, err, store.ErrUnsuitable, c.want)
		assert.ErrorContains(t, err, c.want)
		assert.NotErrorIs(t, err, store.ErrNodeDown)
	}
}
