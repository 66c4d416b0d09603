package listener

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/internal/stamp"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

// A run is four loops. One reads ahead, one forwards to the store, one feeds the
// sink and one acks, so that neither a slow sink nor a slow socket holds up
// good messages.
type run struct {
	cfg Config

	ctx     context.Context // nothing new is begun once it ends
	stop    context.CancelCauseFunc
	calls   context.Context // for Enqueue and Put; it ends stopGrace after ctx
	closing *time.Timer     // set once the delivery channel has closed

	acks    chan []receipt
	parking chan *held
	piled   chan struct{} // says that parking has grown
	// sinkOutage holds one value, and whoever has taken it may try a Put again.
	sinkOutage chan *outage

	// The forwarding loop's own: the messages that the store has yet to answer
	// for, and the delivery that each came from.
	msgs   []qos.Message
	owners []*held
	stamps stamp.Source
	links  map[*amqp.Channel]*link
}

// A held is a delivery that has not been acked.
type held struct {
	receipt
	unstored int           // its messages that are still to be enqueued
	finals   []retry.Final // what the sink must take first
	sunk     atomic.Int64  // how many of them it has
}

// readAhead collects the next batch while the store is busy with the last. The
// client's channel is unbuffered, so however many deliveries wait behind it, a
// receive that does not block finds only one or two.
func (r *run) readAhead(in <-chan amqp.Delivery, ahead chan<- amqp.Delivery) {
	for {
		select {
		case d, open := <-in:
			if !open {
				close(ahead)
				return
			}
			select {
			case ahead <- d:
			case <-r.ctx.Done():
				return
			}
		case <-r.ctx.Done():
			return
		}
	}
}

func (r *run) forwardAll(in <-chan amqp.Delivery) {
	for r.ctx.Err() == nil && r.closing == nil {
		batch := r.gather(in)
		if len(batch) > 0 {
			// The broker will deliver these again, so storing them makes duplicates.
			if err := batch[0].void(); err != nil {
				r.stop(err)
				return
			}
		}
		r.forward(batch)
	}
}

// gather waits for a delivery, and decodes it and those that have come behind it.
func (r *run) gather(in <-chan amqp.Delivery) (batch []*held) {
	for len(batch) < r.cfg.Batch {
		var (
			d    amqp.Delivery
			open bool
		)
		select {
		case d, open = <-in:
		default:
			if len(batch) > 0 {
				return batch
			}
			select {
			case d, open = <-in:
			case <-r.ctx.Done():
				return nil
			}
		}
		if !open {
			r.closing = time.AfterFunc(closeGrace, func() { r.stop(ErrClosed) })
			break
		}
		batch = append(batch, r.admit(&d))
	}
	return batch
}

// admit adds a delivery's messages to those that wait for the store.
func (r *run) admit(d *amqp.Delivery) *held {
	h := &held{receipt: r.receiptOf(d)}
	msgs, err := r.decode(d)
	if err != nil {
		h.finals = append(h.finals, final(deliveryJob(d), retry.ReasonUnreadable, err))
		if !errors.Is(err, ErrPartlyRead) {
			return h
		}
	}
	h.unstored = len(msgs)
	for _, m := range msgs {
		m.Header = withHeaders(m.Header, d.Headers, r.cfg.Headers)
		if m.Stamp == 0 {
			m.Stamp = r.stamps.Next(1)
		}
		r.msgs, r.owners = append(r.msgs, m), append(r.owners, h)
	}
	return h
}

func (r *run) decode(d *amqp.Delivery) (msgs []qos.Message, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("listener: Decode panicked: %v\n\n%s", v, debug.Stack())
		}
	}()
	return r.cfg.Decode(*d)
}

// forward returns once the store has answered for the whole batch, or the run
// is over. Nothing later is enqueued meanwhile, which is what keeps the order.
func (r *run) forward(batch []*held) {
	trouble := outage{run: r, what: "store"}
	for len(batch) > 0 {
		err := r.enqueue()
		if batch = r.release(batch); err == nil {
			trouble.end()
		} else if !trouble.wait(err, batch[0].receipt) {
			return
		}
	}
}

// enqueue offers the waiting messages to the store. It keeps those that are
// worth another try, and returns the first one's error.
func (r *run) enqueue() (again error) {
	if len(r.msgs) == 0 {
		return nil
	}
	err := r.cfg.Enqueue(r.calls, r.msgs...)
	causes := causesOf(err, len(r.msgs))
	if causes == nil && err != nil {
		if len(r.msgs) > 1 && refusalReason(err) != "" {
			return r.enqueueSingly()
		}
		causes = make([]error, len(r.msgs))
		for i := range causes {
			causes[i] = err
		}
	}
	return r.settle(causes)
}

// enqueueSingly finds out whom a host's own Enqueue meant, when it has refused
// a whole call with a cause that is about one message.
func (r *run) enqueueSingly() (again error) {
	causes := make([]error, len(r.msgs))
	for i, m := range r.msgs {
		if causes[i] = again; again != nil {
			continue
		}
		if causes[i] = r.cfg.Enqueue(r.calls, m); refusalReason(causes[i]) == "" {
			again = causes[i]
		}
	}
	return r.settle(causes)
}

// causesOf spreads a PartialError over the n messages of its call. It returns
// nil for any other error.
func causesOf(err error, n int) []error {
	partial, ok := errors.AsType[*qos.PartialError](err)
	if !ok {
		return nil
	}
	causes := make([]error, n)
	for _, refused := range partial.Refused {
		if refused.Index < 0 || refused.Index >= n || refused.Err == nil {
			return nil
		}
		causes[refused.Index] = refused.Err
	}
	return causes
}

// settle applies the store's answer for each message. No causes means that it
// has them all.
func (r *run) settle(causes []error) (again error) {
	kept := 0
	for i, h := range r.owners {
		if causes != nil && causes[i] != nil {
			reason := refusalReason(causes[i])
			if reason == "" {
				if kept == 0 {
					again = causes[i]
				}
				r.msgs[kept], r.owners[kept] = r.msgs[i], h
				kept++
				continue
			}
			h.finals = append(h.finals, final(messageJob(r.msgs[i]), reason, causes[i]))
		}
		h.unstored--
	}
	clear(r.msgs[kept:])
	clear(r.owners[kept:])
	r.msgs, r.owners = r.msgs[:kept], r.owners[:kept]
	return again
}

// refusalReason returns the sink's reason for a refusal that is for good, and
// otherwise nothing.
func refusalReason(err error) string {
	switch {
	case errors.Is(err, qos.ErrBacklogFull), errors.Is(err, qos.ErrTooLarge):
		return retry.ReasonOverflow
	case errors.Is(err, qos.ErrNoTenant):
		return retry.ReasonUnreadable
	}
	return ""
}

// release passes on the deliveries that the store is done with, and returns
// the rest.
func (r *run) release(batch []*held) []*held {
	var toPark, rest []*held
	toAck := make([]receipt, 0, len(batch))
	for _, h := range batch {
		switch {
		case h.unstored > 0:
			rest = append(rest, h)
		case len(h.finals) > 0:
			toPark = append(toPark, h)
		default:
			toAck = append(toAck, h.receipt)
		}
	}
	r.ack(toAck)
	for _, h := range toPark {
		r.park(h)
	}
	return rest
}
