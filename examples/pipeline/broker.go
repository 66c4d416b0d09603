package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
)

const prefetch = 1000

// A broker is a RabbitMQ queue of this run's own. It is exclusive, so it goes
// when the process does. A service would consume a durable queue.
type broker struct {
	conn       *amqp.Connection
	out        *amqp.Channel
	queue      string
	deliveries <-chan amqp.Delivery
}

func dialBroker(url string) (*broker, error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, fmt.Errorf("-amqp: %w", err)
	}
	b := &broker{conn: conn, queue: "fairlane.pipeline." + rand.Text()}
	if err := b.open(); err != nil {
		b.close()
		return nil, fmt.Errorf("-amqp: queue %s: %w", b.queue, err)
	}
	return b, nil
}

func (b *broker) open() error {
	in, err := b.conn.Channel()
	if err != nil {
		return err
	}
	if _, err := in.QueueDeclare(b.queue, false, false, true, false, nil); err != nil {
		return err
	}
	if err := in.Qos(prefetch, 0, false); err != nil {
		return err
	}
	if b.deliveries, err = in.Consume(b.queue, "", false, false, false, false, nil); err != nil {
		return err
	}
	b.out, err = b.conn.Channel()
	return err
}

// publish sends only the bodies: the listener reads the rest from them.
func (b *broker) publish(ctx context.Context, msgs ...qos.Message) error {
	// A broker that is short of memory blocks a write, which takes no context.
	defer context.AfterFunc(ctx, b.close)()
	for _, m := range msgs {
		if err := b.out.PublishWithContext(ctx, "", b.queue, false, false, amqp.Publishing{ContentType: "application/json", Body: m.Body}); err != nil {
			return fmt.Errorf("-amqp: publish: %w", err)
		}
	}
	return nil
}

func (b *broker) close() { _ = b.conn.CloseDeadline(time.Now().Add(time.Second)) }
