package follow_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/kasketprom"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestMetrics(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		a.cache(post(1))
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(kasketprom.NewCollector(a.Cache))
		gauges := map[string]float64{}
		a.await("the follower is not behind", func() bool {
			families, err := registry.Gather()
			require.NoError(t, err)
			for _, family := range families {
				gauges[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
			}
			behind, exported := gauges["gorm_kasket_follower_behind"]
			return exported && behind == 0
		})
		require.Positive(t, gauges["gorm_kasket_follower_lag_seconds"])
		require.EqualValues(t, 1, gauges["gorm_kasket_follower_leading"])
		require.EqualValues(t, 1, gauges["gorm_kasket_table_followed"])
	}, testenv.Postgres)
}
