package qosotel_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/qos/qosotel"
	"github.com/fairlane/fairlane/retry"
)

func recording() (qosotel.Config, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	return qosotel.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)), Propagator: propagation.TraceContext{}}, spans
}

func TestATraceFollowsAMessageFromAMQPHeadersToTheHandler(t *testing.T) {
	conn, err := amqp.Dial(testserver.SharedRabbitMQ(t).URL)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	queue, err := ch.QueueDeclare("", false, false, true, false, nil)
	require.NoError(t, err)
	in, err := ch.Consume(queue.Name, "", false, false, false, false, nil)
	require.NoError(t, err)
	const traceID, spanID = "0123456789abcdef0123456789abcdef", "00000000000000a1"
	require.NoError(t, ch.Publish("", queue.Name, false, false, amqp.Publishing{
		Headers: amqp.Table{"tenant": "A01", "traceparent": []byte("00-" + traceID + "-" + spanID + "-01")},
	}))

	cfg, spans := recording()
	d := newDispatcher(t, qos.Config{})
	decode, err := listener.Headers(listener.Fields{Tenant: "tenant"})
	require.NoError(t, err)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	listened := make(chan error)
	go func() {
		listened <- listener.Run(ctx, in, listener.Config{Enqueue: d.Enqueue, Decode: decode, Sink: retry.JSONLines(t.Output())})
	}()
	var seen trace.SpanContext
	assert.NoError(t, d.Run(ctx, qosotel.Handler(func(ctx context.Context, _ qos.Message) error {
		seen = trace.SpanContextFromContext(ctx)
		stop()
		return nil
	}, cfg)))
	assert.NoError(t, <-listened)
	assert.Equal(t, traceID, seen.TraceID().String())
	require.Len(t, spans.Ended(), 1)
	assert.Equal(t, spanID, spans.Ended()[0].Parent().SpanID().String())
}

func TestEachAttemptHasASpanWithItsResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, spans := recording()
		ctx, sender := cfg.TracerProvider.Tracer("test").Start(t.Context(), "send")
		header := map[string]string{"own": "kept"}
		traced := qosotel.Inject(ctx, qos.Message{Tenant: "A01", Key: "1", Header: header}, cfg)
		assert.Len(t, header, 1)
		assert.Equal(t, "kept", traced.Header["own"])
		d := newDispatcher(t, qos.Config{})
		require.NoError(t, d.Enqueue(ctx, traced, qos.Message{Tenant: "A01", Key: "1"}))

		ctx, stop := context.WithTimeout(ctx, time.Minute) // Run's context has the sender's span too
		defer stop()
		require.NoError(t, d.Run(ctx, qosotel.Handler(func(_ context.Context, m qos.Message) error {
			switch {
			case m.Header == nil:
				return nil
			case m.Attempt == 1:
				panic("boom")
			}
			return errors.New("refused \xff")
		}, cfg)))

		ended := spans.Ended()
		require.Len(t, ended, 3)
		for i, want := range []string{"the handler panicked", "refused \ufffd"} {
			assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: want}, ended[i].Status())
			assert.Equal(t, sender.SpanContext().SpanID(), ended[i].Parent().SpanID())
		}
		assert.Equal(t, codes.Unset, ended[2].Status().Code)
		assert.False(t, ended[2].Parent().IsValid())
	})
}

func TestABatchContinuesTheTraceOfEachMessage(t *testing.T) {
	cfg, spans := recording()
	msgs, traces := []qos.Message{{Tenant: "A01"}}, map[trace.TraceID]codes.Code{}
	for _, want := range []codes.Code{codes.Error, codes.Unset} {
		ctx, sender := cfg.TracerProvider.Tracer("test").Start(t.Context(), "send")
		msgs, traces[sender.SpanContext().TraceID()] = append(msgs, qosotel.Inject(ctx, msgs[0], cfg)), want
	}
	var batch trace.SpanContext
	errs := []error{nil, errors.New("refused"), nil}
	assert.Equal(t, errs, qosotel.BatchHandler(func(ctx context.Context, _ []qos.Message) []error {
		batch = trace.SpanContextFromContext(ctx)
		return errs
	}, cfg)(t.Context(), msgs))

	ended := spans.Ended()
	require.Len(t, ended, 3)
	got := map[trace.TraceID]codes.Code{}
	for _, span := range ended[:2] {
		got[span.SpanContext().TraceID()] = span.Status().Code
		assert.Equal(t, batch, span.Links()[0].SpanContext)
	}
	assert.Equal(t, traces, got)
	assert.Equal(t, batch, ended[2].SpanContext())
	assert.Len(t, ended[2].Links(), 2)
	assert.Equal(t, codes.Error, ended[2].Status().Code)
}
