package listener_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

func TestForwardsInBatchesAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.in = make(chan amqp.Delivery) // as the client's is
		cfg := w.config()
		cfg.Enqueue = func(ctx context.Context, msgs ...qos.Message) error {
			time.Sleep(time.Millisecond)
			return w.Enqueue(ctx, msgs...)
		}
		stop, _ := start(t, w.in, cfg)
		var want []string
		for i := range 600 {
			w.send(change("A01", i))
			want = append(want, fmt.Sprint("A01/", i))
			synctest.Wait()
		}
		time.Sleep(time.Second)
		assert.Equal(t, want, w.keys())
		assert.Len(t, w.calls, 4, "the first alone, then 256 at a time")
		assert.Len(t, w.acks(), 600)

		w.send(change("A01", 600))
		time.Sleep(time.Millisecond)
		synctest.Wait()
		assert.Len(t, w.acks(), 601, "a lone delivery does not wait for a batch to fill")
		require.NoError(t, stop())
	})
}

func TestRidesOutAStoreOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.storeErr = errDown
		w.send(change("A01", 1), change("A01", 2))
		start(t, w.in, w.config())
		synctest.Wait()
		w.send(change("A01", 3))
		time.Sleep(10 * time.Minute)
		assert.Empty(t, w.acks())
		w.with(func() {
			assert.InDelta(t, 350, len(w.calls), 50, "it neither spins nor gives up")
			w.storeErr = nil
		})
		time.Sleep(3 * time.Second)
		assert.Equal(t, []string{"A01/1", "A01/2", "A01/3"}, w.keys())
		assert.Equal(t, []uint64{1, 2, 3}, w.acks())
		assert.Equal(t, w.calls[0][0], w.stored[0], "every try has the same stamps")
		assert.Positive(t, w.stored[0].Stamp)
		assert.Less(t, w.stored[0].Stamp, w.stored[1].Stamp)
		assert.Empty(t, w.finals)
	})
}

// inOneBatch slows the decoder, so that all that was sent has arrived by the
// time that the first batch is made.
func inOneBatch(cfg listener.Config) listener.Config {
	decode := cfg.Decode
	cfg.Decode = func(d amqp.Delivery) ([]qos.Message, error) {
		time.Sleep(time.Millisecond)
		return decode(d)
	}
	return cfg
}

func TestTriesAgainOnlyWhatOneShardRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.refuse = func(m qos.Message) error { return map[string]error{"B": errDown}[m.Tenant] }
		w.send(change("B", 1), change("A", 2), "["+change("A", 3)+","+change("B", 4)+"]", change("A", 5))
		start(t, w.in, inOneBatch(w.config()))
		time.Sleep(time.Minute)
		assert.Equal(t, []uint64{2, 4}, w.acks(), "a delivery waits for all of its messages")
		w.send(change("B", 6))
		w.with(func() { w.refuse = nil })
		time.Sleep(3 * time.Second)
		assert.Equal(t, []string{"A/2", "A/3", "A/5", "B/1", "B/4", "B/6"}, w.keys())
		assert.Equal(t, []uint64{1, 2, 3, 4, 5}, w.acks())
	})
}

func newDispatcher(limits qos.Limits) *qos.Dispatcher {
	return dispatcherOn(memstore.NewQueue(), limits)
}

func dispatcherOn(queue store.Queue, limits qos.Limits) *qos.Dispatcher {
	plans := must(qos.NewPlans(qos.PlanConfig{DefaultTier: "trial", Tiers: map[string]qos.Tier{"trial": {Limits: limits}}}))
	return must(qos.NewDispatcher(qos.Config{Store: queue, Plans: plans}))
}

func TestSinkGetsWhatCannotBeQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		cfg := w.config()
		cfg.Enqueue = newDispatcher(qos.Limits{MaxBacklog: 1}).Enqueue
		cfg.Decode = func(d amqp.Delivery) ([]qos.Message, error) {
			switch string(d.Body) {
			case "panic":
				panic("oops")
			case "nobody":
				return []qos.Message{{Body: d.Body}}, nil
			case "junk":
				return []qos.Message{{Tenant: "A02"}}, errDown
			case "skip":
				return nil, nil
			}
			return decodeChange(d)
		}
		huge := `{"op":"update","adminId":"A03","id":1,"text":"` + strings.Repeat("x", 256<<10) + `"}`
		partly := `[{"op":"update"},` + change("A04", 1) + "]"
		w.deliver(amqp.Delivery{Body: []byte("{"), MessageId: "m1", RoutingKey: "changes", Headers: amqp.Table{"n": int8(1), "list": []any{"a"}}})
		w.send("panic", "nobody", "junk", "skip", change("A01", 1), change("A01", 2), huge, change("A02", 1), partly, change("A04", 2))
		stop, _ := start(t, w.in, cfg)
		synctest.Wait()
		require.NoError(t, stop())

		want := []struct{ reason, body, cause string }{
			{"unreadable", "{", "not JSON"},
			{"unreadable", "panic", "oops"},
			{"unreadable", "nobody", "no Tenant"},
			{"unreadable", "junk", "down"},
			{"overflow", change("A01", 2), "backlog is full"},
			{"overflow", huge, "too large"},
			{"unreadable", partly, "element 1: no tenant"},
			{"overflow", change("A04", 2), "backlog is full"}, // so the good half of partly was queued
		}
		require.Len(t, w.finals, len(want))
		for i, f := range w.finals {
			assert.Equal(t, want[i].reason, f.Failure.Reason)
			assert.Equal(t, want[i].body, string(f.Job.Body))
			assert.ErrorContains(t, f.Failure.Err, want[i].cause)
		}
		assert.Equal(t, retry.Job{ID: "m1", Body: []byte("{"), Header: map[string]string{"n": "1", "list": `["a"]`, "amqp-routing-key": "changes"}}, w.finals[0].Job)
		full := w.finals[4].Job
		assert.Equal(t, []string{"A01", "update", "2"}, []string{full.Tenant, full.Kind, full.Key})
		assert.Positive(t, full.Stamp)
		assert.Len(t, w.acks(), 11)
	})
}

func TestARefusalOfAWholeCallSinksOnlyItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		cfg := w.config()
		cfg.Enqueue = func(ctx context.Context, msgs ...qos.Message) error {
			if slices.ContainsFunc(msgs, func(m qos.Message) bool { return m.Tenant == "full" }) {
				return qos.ErrBacklogFull
			}
			return w.Enqueue(ctx, msgs...)
		}
		w.send(change("A", 1), change("full", 2), change("A", 3))
		start(t, w.in, inOneBatch(cfg))
		time.Sleep(time.Second)
		assert.Equal(t, []string{"A/1", "A/3"}, w.keys())
		assert.Len(t, w.finals, 1)
		assert.Len(t, w.acks(), 3)
	})
}

func TestAFailingSinkLosesNothingAndHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.sinkErr = errDown
		w.send("junk", change("A01", 1))
		start(t, w.in, w.config())
		time.Sleep(time.Minute)
		w.send(change("A01", 2))
		synctest.Wait()
		assert.Equal(t, []uint64{2, 3}, w.acks())
		w.with(func() {
			assert.Less(t, w.puts, 50)
			w.sinkErr = nil
		})
		time.Sleep(3 * time.Second)
		assert.Equal(t, []uint64{1, 2, 3}, w.acks())
		assert.Len(t, w.finals, 1)
	})
}

func TestAClosedChannelIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.send(change("A01", 1), "junk")
		close(w.in)
		require.ErrorIs(t, listener.Run(t.Context(), w.in, w.config()), listener.ErrClosed)
		assert.Equal(t, []uint64{1, 2}, w.acks(), "what was in hand is finished first")

		w = newWorld()
		w.sinkErr = errDown
		w.send("junk")
		close(w.in)
		require.ErrorIs(t, listener.Run(t.Context(), w.in, w.config()), listener.ErrClosed)
		assert.Empty(t, w.acks())
	})
}

func TestAFailedAckEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.ackErr = errDown
		w.send(change("A01", 1), change("A01", 2))
		err := listener.Run(t.Context(), w.in, w.config())
		assert.ErrorIs(t, err, errDown)
		assert.ErrorIs(t, err, listener.ErrClosed)
	})
}

type stuckAcks struct {
	amqp.Acknowledger
	until chan struct{}
}

func (s stuckAcks) Ack(uint64, bool) error { <-s.until; return nil }

func TestShutdown(t *testing.T) {
	slow := func(d time.Duration) func(context.Context, ...qos.Message) error {
		return func(ctx context.Context, _ ...qos.Message) error {
			select {
			case <-time.After(d):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	run := func(t *testing.T, w *world, cfg listener.Config) {
		stop, _ := start(t, w.in, cfg)
		synctest.Wait()
		began := time.Now()
		require.NoError(t, stop())
		assert.LessOrEqual(t, time.Since(began), time.Second)
	}
	for name, test := range map[string]func(*testing.T, *world, listener.Config){
		"lets a call finish, and acks it": func(t *testing.T, w *world, cfg listener.Config) {
			cfg.Enqueue = slow(100 * time.Millisecond)
			w.send(change("A01", 1))
			run(t, w, cfg)
			assert.Len(t, w.acks(), 1)
		},
		"cuts off a hung store": func(t *testing.T, w *world, cfg listener.Config) {
			cfg.Enqueue = slow(time.Hour)
			w.send(change("A01", 1))
			run(t, w, cfg)
			assert.Empty(t, w.acks())
		},
		"cuts off a hung sink with a full line": func(t *testing.T, w *world, cfg listener.Config) {
			cfg.Sink = retry.SinkFunc(func(ctx context.Context, _ retry.Final) error { return slow(time.Hour)(ctx) })
			w.send(slices.Repeat([]string{"junk"}, 5000)...)
			run(t, w, cfg)
			assert.Empty(t, w.acks())
		},
		"leaves a stuck ack behind": func(t *testing.T, w *world, cfg listener.Config) {
			stuck := stuckAcks{until: make(chan struct{})}
			defer close(stuck.until)
			cfg.Batch = 1
			for i := range 20 {
				w.in <- amqp.Delivery{Acknowledger: stuck, Body: []byte(change("A01", i))}
			}
			run(t, w, cfg)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld()
				test(t, w, w.config())
			})
		})
	}
}

func TestTraceHeadersReachTheMessageWithAnyDecoder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		cfg := w.config()
		shared := map[string]string{"baggage": "own"}
		cfg.Decode = func(amqp.Delivery) ([]qos.Message, error) {
			return []qos.Message{{Tenant: "A01", Header: shared, Stamp: 7}}, nil
		}
		w.deliver(amqp.Delivery{Headers: amqp.Table{"Traceparent": []byte("00-ab"), "tracestate": "k=v", "baggage": "b", "authorization": "secret"}})
		w.deliver(amqp.Delivery{})
		start(t, w.in, cfg)
		synctest.Wait()
		assert.Equal(t, []qos.Message{
			{Tenant: "A01", Stamp: 7, Header: map[string]string{"traceparent": "00-ab", "tracestate": "k=v", "baggage": "own"}},
			{Tenant: "A01", Stamp: 7, Header: map[string]string{"baggage": "own"}},
		}, w.stored)
	})
}

func TestConfigErrorsNameTheField(t *testing.T) {
	w := newWorld()
	for field, spoil := range map[string]func(*listener.Config){
		"Config.Enqueue": func(c *listener.Config) { c.Enqueue = nil },
		"Config.Decode":  func(c *listener.Config) { c.Decode = nil },
		"Config.Sink":    func(c *listener.Config) { c.Sink = nil },
		"Config.Batch":   func(c *listener.Config) { c.Batch = -1 },
	} {
		cfg := w.config()
		spoil(&cfg)
		assert.ErrorContains(t, listener.Run(t.Context(), w.in, cfg), field)
	}
	assert.ErrorContains(t, listener.Run(t.Context(), nil, w.config()), "nil")
}

// Whatever fails and whenever, a delivery is acked once, only after the store or
// the sink has it, and each tenant's messages are stored in order.
func TestNothingIsLostOrReordered(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		steps := rapid.SliceOfN(rapid.SampledFrom([]string{"A", "A", "B", "B", "full", "junk", "store", "shard", "sink", "wait"}), 1, 60).Draw(rt, "steps")
		batch := rapid.IntRange(1, 8).Draw(rt, "batch")
		rapid.SyncTest(rt, func(rt *rapid.T) {
			w, shardDown := newWorld(), false
			w.refuse = func(m qos.Message) error {
				if m.Tenant == "B" && shardDown {
					return errDown
				}
				return map[string]error{"full": qos.ErrBacklogFull}[m.Tenant]
			}
			cfg := w.config()
			cfg.Batch = batch
			ctx, stop := context.WithCancel(context.Background())
			defer stop()
			go func() { _ = listener.Run(ctx, w.in, cfg) }()

			var bodies []string
			kept := func() (all []string) {
				for _, m := range w.stored {
					all = append(all, string(m.Body))
				}
				for _, f := range w.finals {
					all = append(all, string(f.Job.Body))
				}
				return all
			}
			toggle := map[error]error{nil: errDown}
			for i, step := range steps {
				switch step {
				case "store":
					w.with(func() { w.storeErr = toggle[w.storeErr] })
				case "sink":
					w.with(func() { w.sinkErr = toggle[w.sinkErr] })
				case "shard":
					w.with(func() { shardDown = !shardDown })
				case "wait":
					time.Sleep(time.Second)
				default:
					bodies = append(bodies, change(strings.TrimSuffix(step, "junk"), 100+i))
					w.send(bodies[len(bodies)-1])
				}
				w.with(func() {
					for _, tag := range w.acked {
						assert.Contains(rt, kept(), bodies[tag-1])
					}
				})
			}
			w.with(func() { w.storeErr, w.sinkErr, shardDown = nil, nil, false })
			time.Sleep(time.Minute)
			assert.Len(rt, w.acks(), len(bodies))
			assert.Len(rt, slices.Compact(w.acks()), len(bodies))
			assert.ElementsMatch(rt, bodies, kept())
			last := map[string]string{}
			for _, m := range w.stored {
				assert.Less(rt, last[m.Tenant], m.Key)
				last[m.Tenant] = m.Key
			}
		})
	})
}
