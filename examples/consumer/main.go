// Consumer shows what a handler's slowdown does to three consumers, side by
// side: one with a fixed prefetch, the same behind codel.Wrap, and a
// codel.Consumer.
//
//	go run ./examples/consumer
//	go run ./examples/consumer -amqp amqp://guest:guest@localhost:5672/
//
// By default the broker is in memory, 50 ms away. On RabbitMQ, each consumer
// gets a queue of its own, which is deleted at the end.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/codel/codeltest"
)

const (
	healthyFor, slowFor = 3 * time.Second, 4 * time.Second
	healthy, slow       = 4 * time.Millisecond, 40 * time.Millisecond

	backlog  = 1500
	prefetch = 51
	target   = 100 * time.Millisecond
	interval = 20 * time.Millisecond
)

type dialFunc = func(context.Context) (*amqp.Connection, error)

// A style is one way to consume a queue until ctx ends.
type style struct {
	name    string
	consume func(ctx context.Context, dial dialFunc, queue string, hooks codel.Hooks, handle func(amqp.Delivery)) error
}

var styles = []style{
	// With a target that is never reached, Wrap only times the waits.
	{"fixed prefetch", wrapped(time.Hour)},
	{"codel.Wrap", wrapped(target)},
	{"codel.Consumer", adaptive},
}

func main() {
	url := flag.String("amqp", "", "the `URL` of a RabbitMQ to use in place of the broker in memory")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *url)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "consumer:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, w io.Writer, url string) error {
	dial := func(context.Context) (*amqp.Connection, error) { return amqp.Dial(url) }
	if url == "" {
		broker := codeltest.NewBroker()
		defer broker.Close()
		broker.SetDelay(50 * time.Millisecond)
		dial = broker.Dial
	}
	queues, remove, err := fillQueues(ctx, dial, len(styles))
	if err != nil {
		return err
	}
	defer remove()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	slowdown := time.Now().Add(healthyFor)
	columns := make([]column, len(styles))
	errs := make([]error, len(styles))
	var consumers sync.WaitGroup
	for i, s := range styles {
		consumers.Go(func() {
			defer stop()
			errs[i] = s.consume(ctx, dial, queues[i], columns[i].hooks(), func(d amqp.Delivery) {
				if time.Now().Before(slowdown) {
					time.Sleep(healthy)
				} else {
					time.Sleep(slow)
				}
				_ = d.Ack(false) // if it fails, the message comes again
			})
		})
	}
	report(ctx, w, columns)
	stop()
	consumers.Wait()
	return errors.Join(errs...)
}

// wrapped is an ordinary consumer loop, with the two lines that codel adds.
func wrapped(target time.Duration) func(context.Context, dialFunc, string, codel.Hooks, func(amqp.Delivery)) error {
	return func(ctx context.Context, dial dialFunc, queue string, hooks codel.Hooks, handle func(amqp.Delivery)) error {
		conn, err := dial(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		hooks.Window(prefetch)
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		if err != nil {
			return err
		}

		buf, err := codel.Wrap(ctx, deliveries, codel.Config{Target: target, Interval: interval, Hooks: hooks})
		if err != nil {
			return err
		}
		for d := range buf.Deliveries() {
			handle(d)
		}
		if ctx.Err() == nil {
			return errors.New("the broker stopped delivering")
		}
		return nil
	}
}

func adaptive(ctx context.Context, dial dialFunc, queue string, hooks codel.Hooks, handle func(amqp.Delivery)) error {
	c, err := codel.NewConsumer(codel.ConsumerConfig{
		Config: codel.Config{Target: target, Interval: interval, Hooks: hooks},
		Queue:  queue,
		Dial:   dial,
	})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d amqp.Delivery) { handle(d) })
}

// fillQueues declares n queues with a backlog in each.
func fillQueues(ctx context.Context, dial dialFunc, n int) (names []string, remove func(), err error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("connect: %w", err)
	}
	ch, err := conn.Channel()
	for err == nil && len(names) < n {
		var q amqp.Queue
		// The broker names the queue, and removes it by itself if we are killed.
		q, err = ch.QueueDeclare("", true, false, false, false, amqp.Table{amqp.QueueTTLArg: 60_000})
		names = append(names, q.Name)
		for i := 0; i < backlog && err == nil; i++ {
			err = ch.PublishWithContext(ctx, "", q.Name, false, false, amqp.Publishing{Body: []byte("job")})
		}
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("fill the queues: %w", err), conn.Close())
	}
	return names, func() {
		defer conn.Close()
		for _, name := range names {
			_, _ = ch.QueueDelete(name, false, false, false) // or else it expires
		}
	}, nil
}
