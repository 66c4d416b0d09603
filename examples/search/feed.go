package main

import (
	"context"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
)

const prefetch = 1000

// A feed is the RabbitMQ queue of changes. What cannot be read goes to <queue>.parked.
type feed struct {
	url, queue string
	log        *slog.Logger

	// A broker that is short of memory stops reading from a connection that
	// publishes, so the acks have one of their own.
	in, out    *amqp.Connection
	deliveries <-chan amqp.Delivery
	parked     retry.Sink
}

func openFeed(url, queue string, log *slog.Logger) (*feed, error) {
	f := &feed{url: url, queue: queue, log: log}
	if err := f.connect(); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *feed) connect() (err error) {
	cfg := amqp.Config{Dial: amqp.DefaultDial(5 * time.Second)}
	if f.out, err = amqp.DialConfig(f.url, cfg); err != nil {
		return err
	}
	if f.parked, err = listener.Park(f.out, f.queue+".parked"); err != nil {
		return err
	}
	if f.in, err = amqp.DialConfig(f.url, cfg); err != nil {
		return err
	}
	ch, err := f.in.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare(f.queue, true, false, false, false, nil); err != nil {
		return err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	f.deliveries, err = ch.Consume(f.queue, "", false, false, false, false, nil)
	return err
}

// close gives the broker back what is not acked.
func (f *feed) close() {
	for _, conn := range []*amqp.Connection{f.in, f.out} {
		if conn != nil {
			_ = conn.CloseDeadline(time.Now().Add(time.Second))
		}
	}
}

// forward enqueues changes until ctx ends, and connects again when it must.
func (f *feed) forward(ctx context.Context, enqueue func(context.Context, ...qos.Message) error) error {
	decode, err := newDecoder()
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err == nil {
			err = f.listen(ctx, listener.Config{Enqueue: enqueue, Decode: decode, Sink: f.parked, Logger: f.log})
		}
		f.close()
		if ctx.Err() == nil {
			f.log.Warn("no changes from RabbitMQ; connecting again", "error", err)
		}
		select {
		case <-time.After(time.Second):
			err = f.connect()
		case <-ctx.Done():
		}
	}
	return nil
}

// listen returns when ctx or either connection ends.
func (f *feed) listen(ctx context.Context, cfg listener.Config) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	closed := f.out.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		<-closed
		stop(amqp.ErrClosed)
	}()
	if err := listener.Run(ctx, f.deliveries, cfg); err != nil {
		return err
	}
	return context.Cause(ctx)
}
