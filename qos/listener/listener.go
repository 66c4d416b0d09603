// Package listener moves AMQP deliveries into tenant queues.
//
// [Run] decodes each delivery into messages, enqueues them in batches and in
// order, and acks a delivery only once the store or the sink has all of it:
//
//	decode, err := listener.JSON(listener.Fields{Tenant: "adminId", Kind: "op", Key: "id"})
//	...
//	sink, err := listener.Park(conn, "changes.parked")
//	...
//	err = ch.Qos(1000, 0, false)
//	...
//	in, err := ch.Consume("changes", "", false, false, false, false, nil)
//	...
//	err = listener.Run(ctx, in, listener.Config{Enqueue: d.Enqueue, Decode: decode, Sink: sink})
//
// [JSON] and [Headers] decode a host's own messages. [Debezium], [Canal],
// [Maxwell] and [CloudEvents] decode change messages.
package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

// A Decoder turns a delivery into any number of messages. With none, the
// delivery is just acked. After an error or a panic it goes to the sink.
type Decoder = func(amqp.Delivery) ([]qos.Message, error)

var (
	// ErrClosed is the error of a Run whose deliveries stopped coming: the
	// connection or channel closed, or the broker cancelled the consumer.
	ErrClosed = errors.New("listener: the delivery channel is closed")
	// ErrPartlyRead is wrapped in a Decoder's error to say that the messages that
	// came with it are good. They are enqueued, and the delivery also goes to the
	// sink.
	ErrPartlyRead = errors.New("partly read")
)

// Config configures [Run].
type Config struct {
	// Enqueue is required. It is usually a [qos.Dispatcher]'s, and like that
	// one must not keep the slice that it is given.
	Enqueue func(context.Context, ...qos.Message) error
	// Decode is required. It is called for one delivery at a time.
	Decode Decoder
	// Sink is required. It takes what cannot be read, with reason "unreadable",
	// and what is too large or finds its backlog full, with reason "overflow".
	// It is given one job at a time, in order, until 16 wait. Then up to 256
	// calls overlap, so that one tenant's flood does not hold up the others.
	Sink retry.Sink

	// Headers names the AMQP headers, in any case, that are copied to each
	// message's Header unless Decode has set them. If it is nil they are those
	// of a trace: traceparent, tracestate and baggage.
	Headers []string
	// Batch is the most deliveries in one Enqueue, by default 256. A batch is
	// whatever has arrived, and never waits to fill.
	Batch int
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

const (
	// stopGrace is how long calls under way may go on after Run's context has
	// ended. Cutting them off at once would make duplicates at every shutdown.
	stopGrace = time.Second
	// closeGrace is how long what is in hand is tried once no more can come.
	closeGrace = 30 * time.Second
)

// Run forwards deliveries until ctx ends, and then returns nil. If they stop
// coming it returns [ErrClosed]: connect again, and call it again.
//
// While the store or the sink fails, Run keeps the deliveries unacked and tries
// again with backoff. A message without a Stamp is given one on arrival, which
// every try keeps.
//
// The consumer must have manual acks and should have a prefetch limit. Close
// its channel after Run returns, so that the broker takes back what is unacked.
// Run takes at most a second to stop, provided that Enqueue and the sink heed
// their contexts. An ack that is stuck behind a blocked connection is left to
// end with that connection.
func Run(ctx context.Context, in <-chan amqp.Delivery, cfg Config) error {
	if err := cfg.check(); err != nil {
		return fmt.Errorf("listener: %w", err)
	}
	if in == nil {
		return errors.New("listener: the delivery channel is nil")
	}
	cfg.Batch = cmp.Or(cfg.Batch, 256)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Headers == nil {
		cfg.Headers = traceHeaders
	}

	r := &run{
		cfg:        cfg,
		acks:       make(chan []receipt, 4),
		parking:    make(chan *held, maxParking),
		piled:      make(chan struct{}, 1),
		sinkOutage: make(chan *outage, 1),
		links:      map[*amqp.Channel]*link{},
	}
	r.sinkOutage <- &outage{run: r, what: "sink"}
	var endCalls context.CancelFunc
	r.ctx, r.stop = context.WithCancelCause(ctx)
	r.calls, endCalls = context.WithCancel(context.WithoutCancel(ctx))
	ahead, acked, parked := make(chan amqp.Delivery, cfg.Batch), make(chan struct{}), make(chan struct{})
	var helpers sync.WaitGroup
	helpers.Go(func() { r.readAhead(in, ahead) })
	go func() { defer close(acked); r.ackAll() }()
	go func() { defer close(parked); r.parkAll() }()
	helpers.Go(func() {
		<-r.ctx.Done()
		select {
		case <-time.After(stopGrace):
			endCalls()
		case <-r.calls.Done():
		}
	})
	defer helpers.Wait()
	defer endCalls()
	defer r.stop(nil)

	r.forwardAll(ahead)
	close(r.parking)
	<-parked
	close(r.acks)
	select {
	case <-acked:
	case <-r.calls.Done():
	}
	if r.closing != nil {
		r.closing.Stop()
	}
	if ctx.Err() != nil {
		return nil
	}
	err := context.Cause(r.ctx)
	for _, l := range r.links {
		err = cmp.Or(err, l.broken())
	}
	return cmp.Or(err, ErrClosed)
}

func (cfg Config) check() error {
	switch {
	case cfg.Enqueue == nil:
		return errors.New("Config.Enqueue is required")
	case cfg.Decode == nil:
		return errors.New("Config.Decode is required")
	case cfg.Sink == nil:
		return errors.New("Config.Sink is required")
	case cfg.Batch < 0 || cfg.Batch > math.MaxUint16: // the largest prefetch
		return fmt.Errorf("Config.Batch must be from 1 to %d, not %d", math.MaxUint16, cfg.Batch)
	}
	return nil
}
