package api_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAnUnsuitableStoreIsLoggedOnce(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		s.Around(func(context.Context, []store.Op, apptest.Do) (string, error) {
			return "", fmt.Errorf("%w: it has no identity", store.ErrUnsuitable)
		})
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Store: s}))
		a.Bypass("unavailable", post(1), post(2))
		a.WarnedOnce("Config.Store.*it has no identity")
	}, testenv.SQLite)
}
