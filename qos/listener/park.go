package listener

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/internal/errtext"
	"github.com/fairlane/fairlane/retry"
)

// Park returns a sink that publishes each final failure to a queue, as a
// persistent message, and waits for the broker's confirm. It declares the queue
// as durable if there is none, now or later. Concurrent calls wait for their
// confirms together.
//
// The message has the job's body and headers, and the headers fairlane-reason,
// -error, -attempt, -tenant, -tier, -kind, -key and -stamp.
//
// The sink opens a channel of its own, and lasts as long as conn. Prefer a
// connection that does not also consume: a broker that is short of memory stops
// reading from one that publishes, acks included.
func Park(conn *amqp.Connection, queue string) (retry.Sink, error) {
	switch {
	case conn == nil:
		return nil, errors.New("listener: Park needs a connection")
	case queue == "" || len(queue) > maxShort:
		return nil, fmt.Errorf("listener: the name of Park's queue must have 1 to %d bytes", maxShort)
	}
	p := &parker{conn: conn, queue: queue, slots: make(chan struct{}, maxPuts)}
	if err := p.open(); err != nil {
		return nil, fmt.Errorf("listener: open queue %q: %w", queue, err)
	}
	return p, nil
}

type parker struct {
	conn  *amqp.Connection
	queue string
	slots chan struct{} // one for each message that awaits its confirm

	mu      sync.Mutex
	channel *amqp.Channel
	// returned is never drained. A return does not say which message it is about,
	// so the first one spoils the channel for all that are not yet confirmed.
	returned chan amqp.Return
}

func (p *parker) Put(ctx context.Context, f retry.Final) error {
	var err error
	select {
	case p.slots <- struct{}{}:
		// The client's writes take no context, and block under a memory alarm.
		done, msg := make(chan error, 1), publishing(f)
		go func() {
			defer func() { <-p.slots }()
			done <- p.publish(ctx, msg)
		}()
		select {
		case err = <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("listener: park on queue %q: %w", p.queue, err)
	}
	return nil
}

func (p *parker) publish(ctx context.Context, msg amqp.Publishing) error {
	confirm, returned, err := p.send(ctx, msg)
	if err != nil {
		return err
	}
	switch confirmed := confirm.Wait(); {
	case len(returned) > 0: // a return comes before its confirm
		return errors.New("the broker returned a message: the queue is gone")
	case !confirmed:
		return errors.New("the broker did not confirm the message")
	}
	return nil
}

func (p *parker) send(ctx context.Context, msg amqp.Publishing) (*amqp.DeferredConfirmation, <-chan amqp.Return, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := ctx.Err(); err != nil { // Put has already said that it failed
		return nil, nil, err
	}
	if len(p.returned) > 0 || p.channel.IsClosed() {
		_ = p.channel.Close()
		if err := p.open(); err != nil {
			return nil, nil, err
		}
	}
	// Mandatory, since the broker also confirms a message that no queue took.
	confirm, err := p.channel.PublishWithDeferredConfirm("", p.queue, true, false, msg)
	return confirm, p.returned, err
}

func (p *parker) open() error {
	ch, err := p.conn.Channel()
	if err != nil {
		return err
	}
	// Passive first, so that a queue of any type and arguments will do.
	_, err = ch.QueueDeclarePassive(p.queue, true, false, false, false, nil)
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
		if ch, err = p.conn.Channel(); err != nil { // the refusal closed the first
			return err
		}
		_, err = ch.QueueDeclare(p.queue, true, false, false, false, nil)
	}
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		_ = ch.Close()
		return err
	}
	// With less room, a return would stall the whole connection.
	p.channel, p.returned = ch, ch.NotifyReturn(make(chan amqp.Return, cap(p.slots)))
	return nil
}

const (
	// maxShort is the length of AMQP's short string.
	maxShort = 255
	// maxHeaders leaves room for our own in one frame of the default 128 KiB. The
	// broker answers a larger one by closing the connection.
	maxHeaders = 96 << 10
)

func publishing(f retry.Final) amqp.Publishing {
	cut := func(s string, n int) string { return s[:min(len(s), n)] }
	msg := amqp.Publishing{
		DeliveryMode: amqp.Persistent,
		MessageId:    cut(f.Job.ID, maxShort),
		Timestamp:    f.Time,
		Headers:      amqp.Table{},
		Body:         slices.Clone(f.Job.Body), // the write may outlast Put
	}
	room, dropped := maxHeaders, 0
	for _, name := range slices.Sorted(maps.Keys(f.Job.Header)) {
		value := f.Job.Header[name]
		size := len(name) + len(value) + 6 // two lengths and a type
		switch {
		case name == contentType && len(value) <= maxShort:
			msg.ContentType = value
		case name == contentEncoding && len(value) <= maxShort:
			msg.ContentEncoding = value
		case len(name) > maxShort || size > room:
			dropped++
		case name == "CC", name == "BCC", name == "x-death": // the broker acts on these, and refuses them as text
			msg.Headers["fairlane-original-"+name], room = value, room-size
		default:
			msg.Headers[name], room = value, room-size
		}
	}
	own := map[string]string{
		"reason": f.Failure.Reason, "error": errtext.Of(f.Failure.Err), "attempt": strconv.Itoa(f.Failure.Attempt),
		"tenant": f.Job.Tenant, "tier": f.Job.Tier, "kind": f.Job.Kind, "key": f.Job.Key,
	}
	if f.Job.Stamp != 0 {
		own["stamp"] = strconv.FormatInt(f.Job.Stamp, 10)
	}
	if dropped > 0 {
		own["headers-dropped"] = strconv.Itoa(dropped)
	}
	for name, value := range own {
		if value != "" {
			msg.Headers["fairlane-"+name] = cut(value, errtext.Limit)
		}
	}
	return msg
}
