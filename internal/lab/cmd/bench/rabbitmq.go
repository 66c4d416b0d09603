package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
)

const (
	brokerQueue = "bench"
	prefetch    = 1000 // as in the listener's example
)

// A reader consumes deliveries until ctx ends, and marks each message that it is done with.
type reader func(ctx context.Context, in <-chan amqp.Delivery, mark func(n int)) error

// listening times a backlog's way from RabbitMQ into Redis, with each body
// decoded for its tenant. Redis is drained afterwards, only to check it.
func (l *lab) listening(ctx context.Context) (figures, error) {
	ours := func(int) (float64, error) {
		return withRedis(func(s *server) (float64, error) {
			producer, consumer, err := s.open(ctx, fairlane)
			if err != nil {
				return 0, err
			}
			rate, err := l.deliver(ctx, fairlane.name, forwardTo(producer))
			if err != nil {
				return 0, err
			}
			_, err = drainAll(ctx, consumer, l.deliveries)
			return rate, err
		})
	}
	// The listener acks many deliveries at once, so its peer does too.
	return l.inTurn(ours, func(int) (float64, error) { return l.deliver(ctx, "acks", ackEvery(prefetch/4)) })
}

func forwardTo(q queue) reader {
	return func(ctx context.Context, in <-chan amqp.Delivery, mark func(int)) error {
		decode, err := listener.JSON(listener.Fields{Tenant: "tenant"})
		if err != nil {
			return err
		}
		return listener.Run(ctx, in, listener.Config{
			Decode: decode,
			Enqueue: func(ctx context.Context, msgs ...qos.Message) error {
				if err := q.enqueue(ctx, msgs...); err != nil {
					return err
				}
				for i := range msgs {
					mark(numberOf(msgs[i].Body))
				}
				return nil
			},
			Sink: retry.SinkFunc(func(context.Context, retry.Final) error { return errors.New("nothing here should be parked") }),
		})
	}
}

func ackEvery(n uint64) reader {
	return func(ctx context.Context, in <-chan amqp.Delivery, mark func(int)) error {
		for d := range in {
			if d.DeliveryTag%n == 0 {
				if err := d.Ack(n > 1); err != nil {
					return err
				}
			}
			mark(numberOf(d.Body))
		}
		return nil
	}
}

// wrapping times one loop that acks each delivery, with and without Wrap before
// it. The target is far above the wait of a full prefetch, as when all is well.
func (l *lab) wrapping(ctx context.Context) (figures, error) {
	loop := ackEvery(1)
	wrapped := func(ctx context.Context, in <-chan amqp.Delivery, mark func(int)) error {
		buffer, err := codel.Wrap(ctx, in, codel.Config{Target: time.Second, Interval: time.Second})
		if err != nil {
			return err
		}
		return loop(ctx, buffer.Deliveries(), mark)
	}
	return l.inTurn(
		func(int) (float64, error) { return l.deliver(ctx, fairlane.name, wrapped) },
		func(int) (float64, error) { return l.deliver(ctx, "bare", loop) },
	)
}

// startBroker also warms it up, so that the side that goes first is not the
// slower for that.
func startBroker() (*testserver.RabbitMQ, error) {
	broker, err := testserver.StartRabbitMQ()
	if err != nil {
		return nil, err
	}
	if _, err := deliver(context.Background(), broker.URL, "acks", ackEvery(1), 3*prefetch); err != nil {
		return nil, errors.Join(err, broker.Close())
	}
	return broker, nil
}

// deliver returns the rate at which read empties a full queue.
func (l *lab) deliver(ctx context.Context, side string, read reader) (rate float64, err error) {
	l.brokerUsed = true
	broker, err := l.broker()
	if err != nil {
		return 0, err
	}
	return deliver(ctx, broker.URL, side, read, l.deliveries)
}

func deliver(ctx context.Context, url, side string, read reader, messages int) (rate float64, err error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return 0, err
	}
	if err := publish(ctx, ch, load{messages: messages, tenants: 1000}); err != nil {
		return 0, err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return 0, err
	}
	runtime.GC()
	t := newTally(messages)
	err = labelled(ctx, side, "consume", func(ctx context.Context) error {
		took, err := t.consume(ctx, func(ctx context.Context) error {
			in, err := ch.ConsumeWithContext(ctx, brokerQueue, "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			return read(ctx, in, t.mark)
		}, nil)
		rate = float64(messages) / took.Seconds()
		return err
	})
	return rate, err
}

// publish fills a new classic queue with transient messages. That is the broker
// at its fastest, where a consumer's own cost shows most.
func publish(ctx context.Context, ch *amqp.Channel, ld load) error {
	if _, err := ch.QueueDelete(brokerQueue, false, false, false); err != nil {
		return err
	}
	declare := func() (amqp.Queue, error) { return ch.QueueDeclare(brokerQueue, true, false, false, false, nil) }
	if _, err := declare(); err != nil {
		return err
	}
	for i := range ld.messages {
		if err := ch.PublishWithContext(ctx, "", brokerQueue, false, false, amqp.Publishing{Body: ld.message(i).Body}); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		q, err := declare()
		if err != nil || q.Messages == ld.messages {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the broker has %d of %d messages", q.Messages, ld.messages)
		}
	}
}
