package main

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/kasketprom"
)

// addDebugRoutes adds pages that a real service would keep off its public port.
func addDebugRoutes(mux *http.ServeMux, cache *kasket.Cache) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(kasketprom.NewCollector(cache))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	mux.HandleFunc("GET /debug/kasket", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintln(w, "What is worth changing, the most frequent first:")
		for _, advice := range cache.Advice() {
			fmt.Fprintf(w, "\n%s\n", advice)
		}
	})
}
