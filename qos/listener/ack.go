package listener

import (
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A receipt is what it takes to ack a delivery.
type receipt struct {
	acknowledger amqp.Acknowledger
	tag          uint64
	// link is nil unless the acknowledger is the client's own channel. Any other
	// is a wrapper, which may need to see each ack.
	link *link
}

func (r *run) receiptOf(d *amqp.Delivery) receipt {
	ch, ok := d.Acknowledger.(*amqp.Channel)
	if ok && r.links[ch] == nil {
		r.links[ch] = &link{channel: ch, closes: ch.NotifyClose(make(chan *amqp.Error, 1)), ahead: map[uint64]struct{}{}}
	}
	return receipt{acknowledger: d.Acknowledger, tag: d.DeliveryTag, link: r.links[ch]}
}

// void returns an ErrClosed if the broker is known to have taken the delivery back.
func (r receipt) void() error {
	if r.link == nil {
		return nil
	}
	return r.link.broken()
}

// A link is what we know of one AMQP channel.
type link struct {
	channel *amqp.Channel
	closes  chan *amqp.Error
	mu      sync.Mutex
	err     error

	// The acking loop's own.
	through uint64              // every tag up to this one is acked
	ahead   map[uint64]struct{} // the later ones that are
}

// broken returns an ErrClosed if the channel has ever closed. The client's
// opt-in recovery opens it again with tags that start over, and an ack from
// before would then remove another message.
func (l *link) broken() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	select {
	case cause := <-l.closes:
		if l.err = ErrClosed; cause != nil {
			l.err = fmt.Errorf("%w: %w", ErrClosed, cause)
		}
	default:
	}
	return l.err
}

// maxAhead is how many tags a link remembers beyond a gap. Past it, the gap is
// taken to be somebody else's for good.
const maxAhead = 1 << 16

// cover says how many of the first receipts one ack may cover, and records them.
//
// A multiple ack covers every earlier delivery of the channel, whoever holds
// it. A channel's tags count from 1, so it is safe just when we have acked all
// of the earlier tags ourselves. Beside another consumer there is always a gap,
// and every ack is single.
func (l *link) cover(receipts []receipt) (n int) {
	if l == nil {
		return 1
	}
	for n < len(receipts) && receipts[n].link == l && receipts[n].tag == l.through+1 {
		n++
		l.through++
	}
	if n == 0 && len(l.ahead) < maxAhead {
		l.ahead[receipts[0].tag] = struct{}{}
	}
	for {
		if _, ok := l.ahead[l.through+1]; !ok {
			return max(n, 1)
		}
		l.through++
		delete(l.ahead, l.through)
	}
}

// ack hands receipts to the acking loop.
func (r *run) ack(receipts []receipt) {
	if len(receipts) == 0 {
		return
	}
	select {
	case r.acks <- receipts:
	case <-r.calls.Done():
	}
}

func (r *run) ackAll() {
	var err error
	for receipts := range r.acks {
		for len(receipts) > 0 && err == nil && r.calls.Err() == nil {
			n := receipts[0].link.cover(receipts)
			if err = receipts[n-1].ack(n > 1); err != nil {
				r.stop(err)
			}
			receipts = receipts[n:]
		}
	}
}

func (r receipt) ack(multiple bool) error {
	if r.acknowledger == nil {
		return errors.New("listener: ack: the delivery has no Acknowledger")
	}
	if err := r.void(); err != nil {
		return err
	}
	if err := r.acknowledger.Ack(r.tag, multiple); err != nil {
		return fmt.Errorf("%w: ack: %w", ErrClosed, err)
	}
	return nil
}
