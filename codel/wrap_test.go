package codel_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/codel"
)

// stub is an Acknowledger that notes when each tag was nacked.
type stub struct {
	amqp.Acknowledger
	start time.Time
	block chan struct{}

	mu     sync.Mutex
	nacked map[uint64]time.Duration
}

func newStub() *stub { return &stub{start: time.Now(), nacked: map[uint64]time.Duration{}} }

func (s *stub) Nack(tag uint64, _, _ bool) error {
	if s.block != nil {
		<-s.block
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nacked[tag] = time.Since(s.start).Round(ms)
	return nil
}

// deliveries returns an open channel with a message for each table of headers.
func (s *stub) deliveries(headers ...amqp.Table) chan amqp.Delivery {
	in := make(chan amqp.Delivery, len(headers))
	var tag uint64
	for _, h := range headers {
		tag++
		in <- amqp.Delivery{Acknowledger: s, DeliveryTag: tag, Headers: h}
	}
	return in
}

func tags(deliveries <-chan amqp.Delivery) (tags []uint64) {
	for d := range deliveries {
		tags = append(tags, d.DeliveryTag)
	}
	return tags
}

func TestWrapNamesTheFieldThatIsWrong(t *testing.T) {
	for field, cfg := range map[string]codel.Config{
		"Target":        {Interval: ms},
		"Interval":      {Target: ms, Interval: -1},
		"DeliveryLimit": {Target: ms, Interval: ms, DeliveryLimit: -1},
	} {
		_, err := codel.Wrap(t.Context(), make(chan amqp.Delivery), cfg)
		assert.ErrorContains(t, err, field)
	}
	_, err := codel.Wrap(t.Context(), nil, usual)
	assert.ErrorContains(t, err, "channel is nil")
}

func TestWrapNacksOnScheduleWhileTheHandlerIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub()
		buf, err := codel.Wrap(t.Context(), s.deliveries(nil, nil, nil, nil, nil), usual)
		require.NoError(t, err)
		time.Sleep(30 * ms)
		<-buf.Deliveries()
		synctest.Wait()
		assert.Equal(t, 4, buf.Stats().Buffered)

		time.Sleep(time.Second)
		assert.Equal(t, codel.Stats{Delivered: 1, Requeued: 4, WaitP50: 30 * ms, WaitP99: 30 * ms, WaitMax: 30 * ms}, buf.Stats())
		assert.Equal(t, map[uint64]time.Duration{2: 120 * ms, 3: 140 * ms, 4: 154 * ms, 5: 166 * ms}, s.nacked)
	})
}

func TestWrapKeepsInOrderWhatCannotAffordARequeue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub()
		in := s.deliveries(
			amqp.Table{"x-delivery-count": int64(5)},
			amqp.Table{"x-delivery-count": int64(4)},
			amqp.Table{"x-delivery-count": int32(19)},
			amqp.Table{"x-delivery-count": "many"},
			amqp.Table{"x-delivery-count": uint8(7)},
			amqp.Table{"x-stream-offset": int64(0)},
		)
		close(in)
		buf, err := codel.Wrap(t.Context(), in, usual)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		assert.Equal(t, []uint64{1, 3, 5, 6}, tags(buf.Deliveries()))
		assert.Len(t, s.nacked, 2)
	})
}

func TestWrapRequeuesWhatItHoldsWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub()
		cfg := usual
		cfg.DeadLetter = true
		ctx, stop := context.WithCancel(t.Context())
		buf, err := codel.Wrap(ctx, s.deliveries(nil, amqp.Table{"x-delivery-count": 18}, amqp.Table{"x-delivery-count": 19}), cfg)
		require.NoError(t, err)
		stop()
		synctest.Wait()
		assert.Empty(t, tags(buf.Deliveries()))
		assert.Equal(t, map[uint64]time.Duration{1: 0, 2: 0}, s.nacked, "the third would pass the limit when the channel closes")
		assert.Equal(t, codel.Stats{Requeued: 2}, buf.Stats())
	})
}

func TestWrapStopsThoughItsNacksBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub()
		s.block = make(chan struct{})
		defer close(s.block)
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		buf, err := codel.Wrap(ctx, s.deliveries(nil, nil), usual)
		require.NoError(t, err)
		<-ctx.Done()
		assert.Empty(t, tags(buf.Deliveries()))
		assert.LessOrEqual(t, time.Since(s.start), 3*time.Second)
	})
}

func TestWrapHandlesEveryMessageOnceUnderAnExistingLoop(t *testing.T) {
	const n = 120
	for name, loop := range map[string]struct {
		workers int
		ack     func(*amqp.Channel, amqp.Delivery) error
	}{
		"Ack(false), 4 workers":    {4, func(_ *amqp.Channel, d amqp.Delivery) error { return d.Ack(false) }},
		"Ack(true), 4 workers":     {4, func(_ *amqp.Channel, d amqp.Delivery) error { return d.Ack(true) }},
		"Ack(true) on the channel": {1, func(ch *amqp.Channel, d amqp.Delivery) error { return ch.Ack(d.DeliveryTag, true) }},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				r.fill(n)
				ch := r.channel()
				buf, stop := r.wrap(r.subscribe(ch, 50), hasty)
				r.until("some are overdue", func() bool { return buf.Stats().Requeued > 0 })
				var handled tally
				var workers sync.WaitGroup
				for range loop.workers {
					workers.Go(func() {
						for d := range buf.Deliveries() {
							time.Sleep(2 * ms)
							assert.NoError(r, loop.ack(ch, d))
							handled.add(d)
						}
					})
				}
				r.until("all are handled", func() bool { return handled.distinct() == n })
				stop()
				workers.Wait()
				require.False(r, ch.IsClosed())
				require.NoError(r, ch.Close())
				handled.assertOnceEach(r)
				r.expect(0, 0)
			})
		})
	}
}

func TestAckMultipleCoversWhatWasHandedOutAndNothingBuffered(t *testing.T) {
	patientCfg := codel.Config{Target: time.Hour, Interval: time.Hour}
	for name, neighbour := range map[string]bool{"alone on its channel": false, "beside another Buffer": true} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				r.fill(20)
				ch := r.channel()
				if neighbour { // holds the lowest tags
					other, _ := r.wrap(r.subscribe(ch, 10), patientCfg)
					r.until("its buffer is full", func() bool { return other.Stats().Buffered == 10 })
				}
				buf, _ := r.wrap(r.subscribe(ch, 10), patientCfg)
				first, second, third := <-buf.Deliveries(), <-buf.Deliveries(), <-buf.Deliveries()
				require.NoError(r, third.Ack(true))
				assert.NoError(r, second.Ack(false), "covered already")
				assert.Error(r, first.Nack(false, true), "too late")
				require.NoError(r, ch.Close())
				r.expect(17, 0)
			})
		})
	}
}

func TestStuckHandlerLosesNothingToTheDeliveryLimit(t *testing.T) {
	const n = 10
	everywhere(t, func(r *rig) {
		r.fill(n)
		ch := r.channel()
		buf, _ := r.wrap(r.subscribe(ch, n), hasty)
		r.until("requeues stop", func() bool { s := buf.Stats(); return s.Requeued == 5*n && s.Buffered == n })
		time.Sleep(10 * hasty.Target) // for any that would follow
		for range n {
			d := <-buf.Deliveries()
			assert.EqualValues(r, 5, d.Headers["x-delivery-count"])
			require.NoError(r, d.Ack(false))
		}
		require.NoError(r, ch.Close())
		r.expect(0, 0)
	}, amqp.QueueTypeQuorum)
}

func TestDeadLetterSendsOverdueMessagesToTheExchange(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.fill(30)
		ch := r.channel()
		cfg := hasty
		cfg.DeadLetter = true
		buf, _ := r.wrap(r.subscribe(ch, 10), cfg)
		r.until("all are overdue", func() bool { return buf.Stats().DeadLettered == 30 })
		require.NoError(r, ch.Close())
		r.expect(0, 30)
	})
}

func TestWrapDiscardsWhatAClosedChannelHasTakenBack(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.fill(5)
		ch := r.channel()
		buf, _ := r.wrap(r.subscribe(ch, 5), codel.Config{Target: time.Hour, Interval: time.Hour})
		d := <-buf.Deliveries()
		r.until("the rest are buffered", func() bool { return buf.Stats().Buffered == 4 })
		require.NoError(r, ch.Close())
		r.until("they are discarded", func() bool { return buf.Stats().Buffered == 0 })
		assert.Empty(r, tags(buf.Deliveries()))
		assert.ErrorIs(r, d.Ack(false), amqp.ErrClosed)
		r.expect(5, 0)
	})
}

func TestWrapRefusesAnAckFromBeforeTheClientsRecovery(t *testing.T) {
	onFake(t, amqp.QueueTypeClassic, func(r *rig) {
		r.fill(3)
		conn, err := amqp.DialConfig("amqp://codeltest", amqp.Config{Dial: r.fake.DialNet, Recovery: &amqp.Recovery{}})
		require.NoError(r, err)
		defer conn.Close()
		ch, err := conn.Channel()
		require.NoError(r, err)
		buf, _ := r.wrap(r.subscribe(ch, 3), codel.Config{Target: time.Hour, Interval: time.Hour})
		stale := <-buf.Deliveries()

		r.fake.SetDelay(0) // the client holds mutexes while it recovers, which stops virtual time
		r.fake.Close()
		r.fake.Reopen()
		time.Sleep(time.Minute)
		assert.ErrorIs(r, stale.Ack(false), amqp.ErrClosed)
		for range 3 {
			d := <-buf.Deliveries()
			assert.True(r, d.Redelivered)
			assert.NoError(r, d.Ack(false))
		}
		time.Sleep(time.Second)
		assert.Equal(r, 3, r.fake.Queue(r.queue).Counts().Acked)
		assert.Zero(r, buf.Stats().Buffered)
	})
}

func TestAckMultipleFollowsTheOrderOfHandingOut(t *testing.T) {
	onFake(t, amqp.QueueTypeClassic, func(r *rig) {
		r.fill(3)
		ch := r.channel()
		in, shuffled := r.subscribe(ch, 3), make(chan amqp.Delivery, 3)
		one, two, three := <-in, <-in, <-in
		shuffled <- three
		shuffled <- two
		shuffled <- one
		buf, _ := r.wrap(shuffled, usual)
		three, two = <-buf.Deliveries(), <-buf.Deliveries()
		require.NoError(r, two.Ack(true))
		require.NoError(r, three.Ack(false))
		require.NoError(r, ch.Close())
		r.expect(1, 0)
	})
}

func TestWrapGoesOnWhenAcksBypassIt(t *testing.T) {
	const n = 66_000 // more tags than it remembers
	onFake(t, amqp.QueueTypeClassic, func(r *rig) {
		queue := r.fake.Queue(r.queue)
		queue.Publish(make([][]byte, n)...)
		ch := r.channel()
		buf, _ := r.wrap(r.subscribe(ch, 100), usual)
		first := <-buf.Deliveries()
		for range n - 1 {
			require.NoError(r, ch.Ack((<-buf.Deliveries()).DeliveryTag, false))
		}
		require.NoError(r, first.Ack(false))
		r.until("all are acked", func() bool { return queue.Counts().Acked == n })
	})
}
