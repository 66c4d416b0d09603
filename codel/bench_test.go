package codel_test

import (
	"context"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/internal/testserver"
)

// BenchmarkWrapBesideBare drains a backlog of 200-byte messages from RabbitMQ,
// with Wrap and without in turn, and reports the median ratio of their speeds.
func BenchmarkWrapBesideBare(b *testing.B) {
	const backlog, prefetch = 20_000, 256
	conn, err := amqp.Dial(testserver.SharedRabbitMQ(b).URL)
	require.NoError(b, err)
	defer conn.Close()

	drain := func(wrapped bool) (perSecond float64) {
		ch, err := conn.Channel()
		require.NoError(b, err)
		defer ch.Close()
		q, err := ch.QueueDeclare(rand.Text(), true, true, false, false, nil)
		require.NoError(b, err)
		for range backlog {
			require.NoError(b, ch.Publish("", q.Name, false, false, amqp.Publishing{Body: make([]byte, 200)}))
		}
		for q.Messages < backlog {
			q, err = ch.QueueDeclarePassive(q.Name, true, true, false, false, nil)
			require.NoError(b, err)
		}
		require.NoError(b, ch.Qos(prefetch, 0, false))

		start := time.Now()
		deliveries, err := ch.Consume(q.Name, "", false, false, false, false, nil)
		require.NoError(b, err)
		if wrapped {
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			buf, err := codel.Wrap(ctx, deliveries, usual)
			require.NoError(b, err)
			deliveries = buf.Deliveries()
		}
		for range backlog {
			if err := (<-deliveries).Ack(false); err != nil {
				b.Fatal(err)
			}
		}
		return backlog / time.Since(start).Seconds()
	}

	drain(false) // warms the broker up
	var bare, ratios []float64
	for b.Loop() {
		first := len(bare)%2 == 0
		speed := map[bool]float64{first: drain(first)}
		speed[!first] = drain(!first)
		bare, ratios = append(bare, speed[false]), append(ratios, speed[true]/speed[false])
	}
	slices.Sort(bare)
	slices.Sort(ratios)
	b.ReportMetric(bare[len(bare)/2], "bare-msg/s")
	b.ReportMetric(ratios[len(ratios)/2], "wrap/bare")
	b.ReportMetric(ratios[len(ratios)/4], "wrap/bare-q1")
	b.ReportMetric(ratios[len(ratios)*3/4], "wrap/bare-q3")
}
