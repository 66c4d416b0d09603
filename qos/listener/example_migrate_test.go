package listener_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
)

// plainLoop is a consumer as it is without Fairlane.
func plainLoop(ctx context.Context, deliveries <-chan amqp.Delivery, index func(context.Context, []byte) error) {
	for delivery := range deliveries {
		if err := index(ctx, delivery.Body); err != nil {
			_ = delivery.Nack(false, true)
			continue
		}
		_ = delivery.Ack(false)
	}
}

// fairLoop does the same work, with a queue for each tenant in between.
func fairLoop(ctx context.Context, deliveries <-chan amqp.Delivery, index func(context.Context, []byte) error, d *qos.Dispatcher, sink retry.Sink) error {
	decode, err := listener.JSON(listener.Fields{Tenant: "adminId", Kind: "op", Key: "id"})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error)
	go func() {
		ended <- listener.Run(ctx, deliveries, listener.Config{Enqueue: d.Enqueue, Decode: decode, Sink: sink})
	}()
	go func() {
		ended <- d.Run(ctx, func(ctx context.Context, m qos.Message) error { return index(ctx, m.Body) })
	}()
	first := <-ended
	stop()
	return errors.Join(first, <-ended)
}

// The function that does the work stays as it is.
func Example_fromAPlainLoop() {
	ctx, stop := context.WithCancel(context.Background())
	index := func(_ context.Context, body []byte) error {
		_, err := fmt.Println(string(body))
		return err
	}
	before, after := newWorld(), newWorld() // each stands in for a broker and a sink
	before.send(`{"op":"update","adminId":"A01","id":1}`)
	after.send(`{"op":"update","adminId":"A01","id":2}`)

	close(before.in)
	plainLoop(ctx, before.in, index)

	last := func(ctx context.Context, body []byte) error { defer stop(); return index(ctx, body) }
	err := fairLoop(ctx, after.in, last, newDispatcher(qos.Limits{}), after)
	stop()
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// {"op":"update","adminId":"A01","id":1}
	// {"op":"update","adminId":"A01","id":2}
}
