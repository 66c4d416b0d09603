package listener_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store/redisstore"
)

func redisClient(tb testing.TB) *redis.Client {
	tb.Helper()
	client := redis.NewClient(&redis.Options{Addr: testserver.NewRedis(tb).Addr})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func onRedis(tb testing.TB, client *redis.Client) *qos.Dispatcher {
	tb.Helper()
	return dispatcherOn(must(redisstore.NewQueue(tb.Context(), redisstore.QueueConfig{Client: client, Prefix: rand.Text()})), qos.Limits{})
}

func TestMessagesWaitOnTheBrokerWhileRedisIsFull(t *testing.T) {
	conn, client, w := dial(t, testserver.SharedRabbitMQ(t).URL), redisClient(t), newWorld()
	q, d, cfg := newQueue(conn, nil), onRedis(t, client), w.config()
	var want, got []string
	for i := range 300 {
		want = append(want, fmt.Sprintf(`{"op":"update","adminId":"A01","id":1,"version":%d}`, i))
	}
	q.publish(want...)
	var refusals atomic.Int64
	cfg.Enqueue = func(ctx context.Context, msgs ...qos.Message) error {
		err := d.Enqueue(ctx, msgs...)
		if err != nil {
			refusals.Add(1)
		}
		return err
	}
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	stop, _ := start(t, q.consume(must(conn.Channel())), cfg)
	eventually(t, func() bool { return refusals.Load() >= 3 })
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	bodies := make(chan string, 2*len(want))
	require.NoError(t, d.Run(ctx, func(_ context.Context, m qos.Message) error {
		if bodies <- string(m.Body); len(bodies) == len(want) {
			cancel()
		}
		return nil
	}))
	require.NoError(t, stop())
	for range len(bodies) {
		got = append(got, <-bodies)
	}
	assert.Equal(t, want, got)
	assert.Empty(t, w.finals)
}

// BenchmarkDrain empties a queue of 200-byte messages, with a listener that
// feeds Redis, and with one that parks them all.
func BenchmarkDrain(b *testing.B) {
	url := testserver.SharedRabbitMQ(b).URL
	conn, client := dial(b, url), redisClient(b)
	fill := func(b *testing.B) <-chan amqp.Delivery {
		q, bodies := newQueue(conn, nil), make([]string, b.N)
		for i := range bodies {
			bodies[i] = fmt.Sprintf(`{"op":"update","adminId":"A%03d","id":%9d,"text":"%s"}`, i%1000, i, strings.Repeat("x", 143))
		}
		q.publish(bodies...)
		b.Cleanup(func() { must(q.ch.QueueDelete(q.name, false, false, false)) })
		b.ResetTimer()
		return q.consume(q.ch)
	}
	b.Run("listener", func(b *testing.B) {
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		d, cfg, left := onRedis(b, client), newWorld().config(), b.N
		cfg.Enqueue = func(ctx context.Context, msgs ...qos.Message) error {
			if left -= len(msgs); left == 0 {
				stop()
			}
			return d.Enqueue(ctx, msgs...)
		}
		require.NoError(b, listener.Run(ctx, fill(b), cfg))
		b.StopTimer()
	})
	b.Run("overflow", func(b *testing.B) {
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		var parked atomic.Int64
		cfg, park := newWorld().config(), must(listener.Park(dial(b, url), rand.Text()))
		cfg.Enqueue = func(context.Context, ...qos.Message) error { return qos.ErrBacklogFull }
		cfg.Sink = retry.SinkFunc(func(calls context.Context, f retry.Final) error {
			err := park.Put(calls, f)
			if err == nil && parked.Add(1) == int64(b.N) {
				stop()
			}
			return err
		})
		require.NoError(b, listener.Run(ctx, fill(b), cfg))
		b.StopTimer()
	})
}
