package listener_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

// A window is a channel's prefetch: it has a value for each unacked delivery.
type window struct {
	amqp.Acknowledger
	unacked chan struct{}
}

func (w window) Ack(uint64, bool) error { <-w.unacked; return nil }

// slowSink takes a job in the time that delay gives for it.
func slowSink(w *world, delay func(retry.Final) time.Duration) retry.Sink {
	return retry.SinkFunc(func(ctx context.Context, f retry.Final) error {
		time.Sleep(delay(f))
		return w.Put(ctx, f)
	})
}

func refuseFlood(m qos.Message) error {
	return map[string]error{"flood": qos.ErrBacklogFull}[m.Tenant]
}

func TestAFloodPastItsBacklogDoesNotSlowOthersToTheSinksSpeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, prefetch := newWorld(), window{unacked: make(chan struct{}, 1000)}
		w.refuse = refuseFlood
		cfg := w.config()
		cfg.Sink = slowSink(w, func(retry.Final) time.Duration { return 10 * time.Millisecond })
		start(t, w.in, cfg)
		began := time.Now()
		for _, body := range append(slices.Repeat([]string{change("flood", 1)}, 5000), change("A01", 1)) {
			prefetch.unacked <- struct{}{}
			w.in <- amqp.Delivery{Acknowledger: prefetch, Body: []byte(body)}
		}
		synctest.Wait()
		assert.Equal(t, []string{"A01/1"}, w.keys())
		assert.LessOrEqual(t, time.Since(began), 200*time.Millisecond, "one by one it takes 40 s")
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Len(t, w.finals, 5000)
		assert.Empty(t, prefetch.unacked)
	})
}

func TestTheSinkKeepsTheOrderOfAFewJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		cfg := w.config()
		cfg.Sink = slowSink(w, func(f retry.Final) time.Duration { return time.Second / time.Duration(len(f.Job.Body)) })
		var want, got []string
		for i := range 16 {
			want = append(want, strings.Repeat("x", 1+i))
		}
		start(t, w.in, cfg)
		w.send(want[0])
		synctest.Wait()
		w.send(want[1:]...)
		time.Sleep(time.Minute)
		synctest.Wait()
		for _, f := range w.finals {
			got = append(got, string(f.Job.Body))
		}
		assert.Equal(t, want, got)
	})
}

func TestADeliveryOfManyJobsIsAckedAfterTheSlowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.refuse = refuseFlood
		cfg := w.config()
		cfg.Sink = slowSink(w, func(f retry.Final) time.Duration {
			return map[string]time.Duration{"0": time.Minute}[f.Job.Key] + time.Second
		})
		rows := make([]string, 100)
		for i := range rows {
			rows[i] = change("flood", i)
		}
		w.send(fmt.Sprintf("[%s]", strings.Join(rows, ",")))
		start(t, w.in, cfg)
		time.Sleep(time.Minute)
		assert.Empty(t, w.acks())
		time.Sleep(30 * time.Second)
		assert.Equal(t, []uint64{1}, w.acks())
		assert.Len(t, w.finals, 100)
	})
}

func TestAPileBehindAFailingSinkSharesOneBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		w := newWorld()
		w.sinkErr = errDown
		cfg := w.config()
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		w.send(slices.Repeat([]string{"junk"}, 1000)...)
		stop, _ := start(t, w.in, cfg)
		time.Sleep(50 * time.Second)
		assert.Empty(t, w.acks())
		w.with(func() {
			assert.Less(t, w.puts, 256+50)
			w.sinkErr = nil
		})
		time.Sleep(3 * time.Second)
		require.NoError(t, stop())
		assert.Len(t, w.acks(), 1000)
		assert.Len(t, w.finals, 1000)
		assert.Equal(t, 2, strings.Count(log.String(), "\n"), "its start and its end")
	})
}
