package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"k8s.io/client-go/util/workqueue"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/redisstore"
)

// A queue is Fairlane or one of its peers.
type queue interface {
	enqueue(ctx context.Context, msgs ...qos.Message) error
	// run passes each message's number to handle, until ctx ends.
	run(ctx context.Context, handle func(n int)) error
}

// A side is a queue on Redis.
type side struct {
	name string
	open func(context.Context, *redis.Client) (queue, error)
	// How a backlog is built. This is not timed.
	fillers, fillBatch int
}

var (
	fairlane = &side{name: "fairlane", fillers: 2, fillBatch: 1000,
		open: func(ctx context.Context, c *redis.Client) (queue, error) { return dispatcherOn(ctx, c, qos.Limits{}) }}
	// One queue for all tenants is asynq at its fastest, and is not fair.
	asynqShared = &side{name: "asynq", fillers: 16, fillBatch: 1,
		open: func(_ context.Context, c *redis.Client) (queue, error) { return newAsynq(c), nil }}
	streams = &side{name: "streams", fillers: 2, fillBatch: 1000, open: newStream}
)

// A dispatcher is Fairlane with its defaults, and all tenants in one tier.
type dispatcher struct {
	*qos.Dispatcher
	plans *qos.Plans
}

func oneTier(limits qos.Limits) qos.PlanConfig {
	return qos.PlanConfig{DefaultTier: "all", Tiers: map[string]qos.Tier{"all": {Limits: limits}}}
}

func newDispatcher(s store.Queue, workers int, limits qos.Limits) (dispatcher, error) {
	plans, err := qos.NewPlans(oneTier(limits))
	if err != nil {
		return dispatcher{}, err
	}
	d, err := qos.NewDispatcher(qos.Config{Store: s, Plans: plans, Workers: workers})
	return dispatcher{d, plans}, err
}

func dispatcherOn(ctx context.Context, c *redis.Client, limits qos.Limits) (dispatcher, error) {
	s, err := redisstore.NewQueue(ctx, redisstore.QueueConfig{Client: c})
	if err != nil {
		return dispatcher{}, err
	}
	return newDispatcher(s, workers, limits)
}

func (d dispatcher) enqueue(ctx context.Context, msgs ...qos.Message) error {
	return d.Enqueue(ctx, msgs...)
}

func (d dispatcher) run(ctx context.Context, handle func(int)) error {
	return d.Run(ctx, func(_ context.Context, m qos.Message) error {
		handle(numberOf(m.Body))
		return nil
	})
}

// An asynqQueue has a queue for each tenant that it was told of, and otherwise one for all.
type asynqQueue struct {
	redis  *redis.Client
	client *asynq.Client
	queues map[string]int
}

func newAsynq(c *redis.Client, tenants ...string) asynqQueue {
	q := asynqQueue{redis: c, client: asynq.NewClientFromRedisClient(c), queues: map[string]int{}}
	for _, tenant := range tenants {
		q.queues[tenant] = 1 // equal, as nobody knows beforehand who will flood
	}
	return q
}

// enqueue makes a call for each message, as asynq has no other way. It stores
// neither tenant nor key, and keeps no finished task, which spares asynq work.
func (q asynqQueue) enqueue(ctx context.Context, msgs ...qos.Message) error {
	for _, m := range msgs {
		var opts []asynq.Option
		if len(q.queues) > 0 {
			opts = append(opts, asynq.Queue(m.Tenant))
		}
		if _, err := q.client.EnqueueContext(ctx, asynq.NewTask(m.Kind, m.Body), opts...); err != nil {
			return err
		}
	}
	return nil
}

func (q asynqQueue) run(ctx context.Context, handle func(int)) error {
	server := asynq.NewServerFromRedisClient(q.redis, asynq.Config{
		Concurrency: workers,
		Queues:      q.queues,
		// By default it sleeps a second on finding its queues empty.
		TaskCheckInterval: time.Millisecond,
		// Nothing is scheduled or retried here, so looking for that would only cost it.
		DelayedTaskCheckInterval: time.Hour,
		JanitorInterval:          time.Hour,
		LogLevel:                 asynq.ErrorLevel,
	})
	err := server.Start(asynq.HandlerFunc(func(_ context.Context, t *asynq.Task) error {
		handle(numberOf(t.Payload()))
		return nil
	}))
	if err != nil {
		return err
	}
	<-ctx.Done()
	server.Shutdown()
	return nil
}

// A stream is one Redis stream with one consumer group: no fairness, rates,
// order or retries, and so the least that a queue with acks can cost.
type stream struct{ redis *redis.Client }

const (
	streamKey, streamGroup = "stream", "group"
	// streamBatch is large enough for round trips not to count.
	streamBatch = 256
)

func newStream(ctx context.Context, c *redis.Client) (queue, error) {
	err := c.XGroupCreateMkStream(ctx, streamKey, streamGroup, "0").Err()
	if redis.HasErrorPrefix(err, "BUSYGROUP") {
		err = nil
	}
	return stream{c}, err
}

func (s stream) enqueue(ctx context.Context, msgs ...qos.Message) error {
	pipe := s.redis.Pipeline()
	for _, m := range msgs {
		pipe.Do(ctx, "XADD", streamKey, "*", "body", m.Body)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (s stream) run(ctx context.Context, handle func(int)) error {
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for ctx.Err() == nil && errs[i] == nil {
				errs[i] = s.handleBatch(context.WithoutCancel(ctx), strconv.Itoa(i), handle)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// handleBatch reads a batch in one round trip, and acks and deletes it in another.
func (s stream) handleBatch(ctx context.Context, consumer string, handle func(int)) error {
	read, err := s.redis.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: streamGroup, Consumer: consumer, Streams: []string{streamKey, ">"}, Count: streamBatch,
		Block: 100 * time.Millisecond, // a message ends the wait at once; the limit lets run stop
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return err
	}
	ids := make([]string, len(read[0].Messages))
	for i, m := range read[0].Messages {
		body, _ := m.Values["body"].(string)
		handle(numberOf([]byte(body)))
		ids[i] = m.ID
	}
	pipe := s.redis.Pipeline()
	pipe.XAck(ctx, streamKey, streamGroup, ids...)
	pipe.XDel(ctx, streamKey, ids...)
	_, err = pipe.Exec(ctx)
	return err
}

// A fifo is client-go's plain workqueue. Without a name it keeps no metrics,
// and without the delaying and rate-limiting layers it is at its fastest.
type fifo struct {
	items   *workqueue.Typed[*qos.Message]
	workers int
}

func newFIFO(workers int) fifo { return fifo{workqueue.NewTyped[*qos.Message](), workers} }

func (q fifo) enqueue(_ context.Context, msgs ...qos.Message) error {
	for _, m := range msgs {
		q.items.Add(&m)
	}
	return nil
}

func (q fifo) run(ctx context.Context, handle func(int)) error {
	var wg sync.WaitGroup
	for range q.workers {
		wg.Go(func() {
			for m, over := q.items.Get(); !over; m, over = q.items.Get() {
				handle(numberOf(m.Body))
				q.items.Done(m)
			}
		})
	}
	<-ctx.Done()
	q.items.ShutDown()
	wg.Wait()
	return nil
}
