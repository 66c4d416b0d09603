package listener

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A receipt is what it takes to ack a delivery.
type receipt struct {
	channel amqp.Acknowledger
	tag     uint64
}

// void reports whether the broker is known to have taken the delivery back.
func (r receipt) void() bool {
	ch, ok := r.channel.(interface{ IsClosed() bool })
	return ok && ch.IsClosed()
}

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
	var (
		a   acker
		err error
	)
	for receipts := range r.acks {
		if err != nil || r.calls.Err() != nil {
			continue
		}
		if err = a.ack(receipts); errors.Is(err, amqp.ErrClosed) {
			r.stop(fmt.Errorf("%w: ack: %w", ErrClosed, err))
		} else if err != nil {
			r.stop(fmt.Errorf("listener: ack: %w", err))
		}
	}
}

// maxAhead is how many tags an acker remembers beyond a gap. Past it, the gap
// is taken to be somebody else's for good.
const maxAhead = 1 << 16

// An acker acks a run of deliveries with one frame where that is safe.
//
// A multiple ack covers every earlier delivery of the channel, whoever holds
// it. A channel's tags count from 1, so it is safe just when we have acked all
// of the earlier tags ourselves. Beside another consumer there is always a gap,
// and every ack is single.
type acker struct {
	channel *amqp.Channel
	through uint64              // every tag up to this one is acked
	ahead   map[uint64]struct{} // the later ones that are
}

func (a *acker) ack(receipts []receipt) error {
	for len(receipts) > 0 {
		n := a.run(receipts)
		last := receipts[n-1]
		if last.channel == nil {
			return errors.New("the delivery has no Acknowledger")
		}
		if err := last.channel.Ack(last.tag, n > 1); err != nil {
			return err
		}
		receipts = receipts[n:]
	}
	return nil
}

// run says how many of the first receipts one ack may cover, and records them.
func (a *acker) run(receipts []receipt) (n int) {
	// Any other Acknowledger is a wrapper, which may need to see each ack.
	ch, ok := receipts[0].channel.(*amqp.Channel)
	if !ok {
		return 1
	}
	if ch != a.channel {
		*a = acker{channel: ch, ahead: map[uint64]struct{}{}}
	}
	for n < len(receipts) && receipts[n].channel == amqp.Acknowledger(ch) && receipts[n].tag == a.through+1 {
		n++
		a.through++
	}
	if n == 0 && len(a.ahead) < maxAhead {
		a.ahead[receipts[0].tag] = struct{}{}
	}
	for {
		if _, ok := a.ahead[a.through+1]; !ok {
			return max(n, 1)
		}
		a.through++
		delete(a.ahead, a.through)
	}
}
