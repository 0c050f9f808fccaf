package guard_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/store"
)

// scripted is a store that answers as its function says.
type scripted func(ops []store.Op) (string, error)

func (s scripted) Do(_ context.Context, ops []store.Op) (string, error) { return s(ops) }
func (scripted) Close() error                                           { return nil }

// Builds invalidate each other through these keys, so they must never change.
func TestAWriterSendsTheSameKeysInTheSameOrderInEveryRelease(t *testing.T) {
	var sent []string
	client := guard.NewClient(scripted(func(ops []store.Op) (string, error) {
		for _, op := range ops {
			sent = append(sent, map[store.Kind]string{
				store.Hold: "hold ", store.Delete: "delete ", store.Release: "release ",
			}[op.Kind]+op.Key)
		}
		return "id", nil
	}), time.Second)
	index := guard.NewIndex(`["id"]`)
	var fence guard.Fence
	fence.Add([]guard.Guard{index.Value([]byte("7")), index.AllValues()[15], index.Value([]byte("7"))})
	_, err := fence.Hold(t.Context(), client, guard.NewSpace("shop", "main", "tags"))
	require.NoError(t, err)
	_, err = fence.Release(t.Context(), client)
	require.NoError(t, err)
	require.Equal(t, []string{
		"hold k1:{tWNk9fsyYBzTe}fjsC5ECOZZ64", "hold k1:{tWNk9fsyYBzTf}fXR-kPLYMqaY",
		"delete k1:{tWNk9fsyYBzTe}tjsC5ECOZZ64", "delete k1:{tWNk9fsyYBzTf}tXR-kPLYMqaY",
		"delete k1:{tWNk9fsyYBzTe}tpH-2OhxRSUI", "delete k1:{tWNk9fsyYBzTe}tjsC5ECOZZ64",
		"delete k1:{tWNk9fsyYBzTf}tpH-2OhxRSUI", "delete k1:{tWNk9fsyYBzTf}tXR-kPLYMqaY",
		"release k1:{tWNk9fsyYBzTe}fjsC5ECOZZ64", "release k1:{tWNk9fsyYBzTf}fXR-kPLYMqaY",
	}, sent)
}

func TestALongBatchFailsIfAnotherServerAnswersPartOfIt(t *testing.T) {
	calls := 0
	client := guard.NewClient(scripted(func([]store.Op) (string, error) {
		calls++
		return fmt.Sprint("server ", calls), nil
	}), time.Second)
	ops := make([]store.Op, 1000)
	ops[0].Kind = store.Delete
	_, err := client.Do(t.Context(), ops)
	require.ErrorContains(t, err, "another server")
}

func TestOnlyFailuresOfTheWholeStoreGetItSkipped(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx     context.Context
		err     error
		skipped bool
	}{
		"the store fails":     {t.Context(), errors.New("down"), true},
		"one node fails":      {t.Context(), store.ErrNodeDown, false},
		"the caller gives up": {cancelled, context.DeadlineExceeded, false},
	} {
		client := guard.NewClient(scripted(func([]store.Op) (string, error) { return "", c.err }), time.Second)
		var err error
		for range 4 {
			_, err = client.Do(c.ctx, nil)
		}
		require.Equal(t, c.skipped, errors.Is(err, guard.ErrSkipped), name)
	}
}

// Readers of one build depend on these, and writers of the next must hold them.
func TestTheGuardsOfRowsKeepTheirIDs(t *testing.T) {
	rows := guard.NewIndex(`rows ["id"]`)
	require.Equal(t, uint64(0xdf0db42a71161963), rows.Value([]byte("7")).ID())
	require.Equal(t, uint64(0x1da901fcbf8621b8), rows.NewKeys().ID())
}
