package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
)

type Notice struct {
	ID   int64
	Seen int64
}

func TestAWriteIsBlamedOnlyForEntriesThatWereCached(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		const rounds = 25
		a := apptest.Open(t, d, nil).Migrate(&Notice{}).Use(kasket.Config{}, &Notice{})
		for range rounds {
			var notice Notice
			a.Must(a.DB.Create(&notice))
			a.Miss(apptest.First[Notice](notice.ID))
		}
		require.Empty(t, a.Cache.Advice(), "a row's first read misses whatever was written before it")

		for i := range rounds {
			a.Must(a.DB.Delete(&Notice{}, i+1))
			a.Miss(apptest.First[Notice](i + 1))
		}
		advice := a.Cache.Advice()
		require.Len(t, advice, 1)
		require.Contains(t, advice[0].Query, "DELETE")
		require.Contains(t, advice[0].Reason, "causes misses: about 25 of")
	})
}
