package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// spanPrinter is an exporter that prints each span with its events.
type spanPrinter struct{}

func (spanPrinter) Shutdown(context.Context) error { return nil }

func (spanPrinter) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		fmt.Println("span", span.Name())
		for _, event := range span.Events() {
			fmt.Println(" ", event.Name)
			for _, pair := range pairs(event.Attributes) {
				fmt.Println("   ", pair)
			}
		}
	}
	return nil
}

// printMetrics prints the counts of each histogram.
func printMetrics(ctx context.Context, reader sdkmetric.Reader) error {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		return err
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			histogram, _ := m.Data.(metricdata.Histogram[float64])
			var lines []string
			for _, point := range histogram.DataPoints {
				labels := strings.Join(pairs(point.Attributes.ToSlice()), " ")
				lines = append(lines, fmt.Sprintf("  %s count=%d\n", labels, point.Count))
			}
			slices.Sort(lines)
			fmt.Printf("metric %s\n%s", m.Name, strings.Join(lines, ""))
		}
	}
	return nil
}

// pairs returns key="value" for each attribute that is not empty.
func pairs(attributes []attribute.KeyValue) (texts []string) {
	for _, a := range attributes {
		if value := a.Value.AsString(); value != "" {
			texts = append(texts, fmt.Sprintf("%s=%q", a.Key, value))
		}
	}
	return texts
}
