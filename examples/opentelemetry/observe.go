package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kasket-go/kasket"
)

// observe returns a function for Config.OnEvent. It adds each event to the span
// of its query, and to a histogram that gives both counts and times.
func observe(meter metric.Meter) (func(context.Context, kasket.Event), error) {
	durations, err := meter.Float64Histogram("kasket.event.duration",
		metric.WithDescription("Time that the cache spent on an event."),
		metric.WithUnit("s"),
		// The default buckets are far too wide for a hit.
		metric.WithExplicitBucketBoundaries(1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1))
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, e kasket.Event) {
		// A reason's label has few values, so it suits a metric. Its explanation does not.
		label := e.Label()
		table := attribute.String("db.collection.name", e.Table)
		durations.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(
			table, attribute.String("kasket.kind", string(e.Kind)), attribute.String("kasket.reason", label)))

		span := trace.SpanFromContext(ctx)
		if !span.IsRecording() {
			return
		}
		details := []attribute.KeyValue{table}
		if e.Index != "" {
			details = append(details, attribute.String("kasket.index", e.Index))
		}
		if e.Reason != "" {
			details = append(details, attribute.String("kasket.reason", e.Reason))
		}
		if e.Err != nil {
			// The span's status stays as it is: the query went on without the cache.
			details = append(details, attribute.String("exception.message", e.Err.Error()))
		}
		span.AddEvent(string(e.Kind), trace.WithAttributes(details...))
	}, nil
}
