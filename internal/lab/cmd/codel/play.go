package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	scene "github.com/fairlane/fairlane/internal/codelscene"
	"github.com/fairlane/fairlane/internal/testserver"
)

const (
	backlog = 7000 // more than a scene can handle

	// steadyRate is in messages a second. One healthy consumer carries 250.
	steadyRate = 150
)

type results struct {
	fixed1, fixed26, fixed51, wrap *scene.Trace
	consumer, compounded, uneven   *scene.Trace
	slowed, hung                   [2]*scene.Trace // the healthy consumer and the troubled one
}

func playAll(ctx context.Context, mq *testserver.RabbitMQ) (*results, error) {
	var r results
	actors := map[**scene.Trace]scene.Actor{
		&r.fixed1:     {Queue: "fixed 1", Prefetch: 1, Phases: scene.Changes()},
		&r.fixed26:    {Queue: "fixed 26", Prefetch: 26, Phases: scene.Changes()},
		&r.fixed51:    {Queue: "fixed 51", Prefetch: 51, Phases: scene.Changes()},
		&r.wrap:       {Queue: "wrap", Prefetch: 51, Wrap: true, Phases: scene.Changes()},
		&r.consumer:   {Queue: "consumer", Phases: scene.Changes()},
		&r.compounded: {Queue: "compounded", Phases: scene.Compounded()},
		&r.uneven:     {Queue: "uneven", Phases: scene.Uneven(scene.Handling)},
		&r.slowed[0]:  {Queue: "slowed", Phases: scene.Turning(scene.Handling)},
		&r.slowed[1]:  {Queue: "slowed", Phases: scene.Turning(10 * scene.Handling)},
		&r.hung[0]:    {Queue: "hung", Phases: scene.Turning(scene.Handling)},
		&r.hung[1]:    {Queue: "hung", Phases: scene.Turning(scene.Hung)},
	}
	steady := map[string]bool{"slowed": true, "hung": true}

	conn, err := amqp.Dial(mq.URL)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	for _, a := range actors {
		n := backlog
		if steady[a.Queue] {
			n = 0
		}
		if err := fill(ch, a.Queue, n); err != nil {
			return nil, err
		}
	}

	errs := make(chan error, len(actors))
	var playing sync.WaitGroup
	for trace, a := range actors {
		playing.Go(func() {
			var err error
			if *trace, err = play(ctx, mq, a); err != nil {
				err = fmt.Errorf("%s: %w", a.Queue, err)
			}
			errs <- err
		})
	}
	publishing, stop := context.WithCancel(ctx)
	go func() { playing.Wait(); stop(); close(errs) }()
	err = publishSteadily(publishing, ch, steady)
	for e := range errs {
		err = errors.Join(err, e)
	}
	return &r, err
}

func play(ctx context.Context, mq *testserver.RabbitMQ, a scene.Actor) (*scene.Trace, error) {
	proxy, err := testserver.StartProxy(mq.Addr)
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	a.SetDelay = proxy.SetDelay
	a.Dial = func(context.Context) (*amqp.Connection, error) { return amqp.Dial(testserver.AMQPURL(proxy.Addr)) }
	return a.Play(ctx)
}

// fill declares a classic queue and returns once it holds n messages.
func fill(ch *amqp.Channel, queue string, n int) error {
	for published := 0; ; {
		q, err := ch.QueueDeclare(queue, true, false, false, false, nil)
		if err != nil || q.Messages >= n {
			return err
		}
		for ; published < n; published++ {
			if err := ch.Publish("", queue, false, false, amqp.Publishing{Body: scene.Body()}); err != nil {
				return err
			}
		}
	}
}

func publishSteadily(ctx context.Context, ch *amqp.Channel, queues map[string]bool) error {
	next := time.Now().Add(time.Second) // the consumers are connecting
	for ; ctx.Err() == nil; next = next.Add(time.Second / steadyRate) {
		time.Sleep(time.Until(next))
		for queue := range queues {
			if err := ch.Publish("", queue, false, false, amqp.Publishing{Body: scene.Body()}); err != nil {
				return err
			}
		}
	}
	return nil
}
