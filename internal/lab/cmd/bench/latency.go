package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/qos"
)

const quietTenant, floodTenant = "quiet", "flooder"

// A probing times one tenant's messages, from the call that enqueues each to
// the start of its handler, which does nothing.
type probing struct {
	probes int
	gap    time.Duration
	// flood is how many messages another tenant has waiting. They take slow
	// each until the probes are over, and then no time.
	flood int
	slow  time.Duration
}

// warmUp lets a consumer connect and fill its workers before anything is timed.
const warmUp = 100 * time.Millisecond

// besideFlooder sends a message every 50 ms beside a flood that outlasts them.
// Any faster, and asynq would fall ever further behind, which would flatter us.
func (l *lab) besideFlooder(ctx context.Context) (figures, error) {
	if l.hurried {
		l.brokerUsed = true
		go l.broker() //nolint:errcheck // the rows that need it report the error
	}
	p := probing{probes: l.probes / 4, gap: 50 * time.Millisecond, flood: 1000, slow: 500 * time.Millisecond}
	perTenant := &side{name: "asynq", open: func(_ context.Context, c *redis.Client) (queue, error) {
		return newAsynq(c, quietTenant, floodTenant), nil
	}}
	p99 := func(waits []float64) float64 { return percentile(waits, 99) }
	return l.inTurn(p.trial(ctx, fairlane, p99), p.trial(ctx, perTenant, p99))
}

// pickUp leaves the consumer time to go idle before each message, and takes the median.
func (l *lab) pickUp(ctx context.Context) (figures, error) {
	p := probing{probes: l.probes / 2, gap: 7 * time.Millisecond}
	return l.inTurn(p.trial(ctx, fairlane, median), p.trial(ctx, streams, median))
}

func (p probing) trial(ctx context.Context, side *side, figure func(millis []float64) float64) trial {
	return func(int) (float64, error) {
		return withRedis(func(s *server) (float64, error) {
			producer, consumer, err := s.open(ctx, side)
			if err != nil {
				return 0, err
			}
			var waits []float64
			err = labelled(ctx, side.name, "probe", func(ctx context.Context) error {
				waits, err = p.run(ctx, producer, consumer)
				return err
			})
			if err != nil {
				return 0, err
			}
			return figure(waits), nil
		})
	}
}

func (p probing) run(ctx context.Context, producer, consumer queue) (millis []float64, err error) {
	for i := range p.flood {
		if err := producer.enqueue(ctx, newMessage(p.probes+i, floodTenant)); err != nil {
			return nil, err
		}
	}
	var (
		all, probes   = newTally(p.probes + p.flood), newTally(p.probes)
		sent, started = make([]time.Time, p.probes), make([]time.Time, p.probes)
	)
	handle := func(n int) {
		if 0 <= n && n < p.probes {
			started[n] = time.Now()
			probes.mark(n)
		} else {
			select {
			case <-time.After(p.slow):
			case <-probes.all:
			}
		}
		all.mark(n)
	}
	send := func(ctx context.Context) error {
		time.Sleep(warmUp)
		for n := range p.probes {
			m := newMessage(n, quietTenant)
			sent[n] = time.Now()
			if err := producer.enqueue(ctx, m); err != nil {
				return err
			}
			time.Sleep(p.gap)
		}
		return nil
	}
	if _, err := all.consume(ctx, func(ctx context.Context) error { return consumer.run(ctx, handle) }, send); err != nil {
		return nil, err
	}
	for n := range sent {
		millis = append(millis, micros(started[n].Sub(sent[n]))/1000)
	}
	return millis, nil
}

// idle measures all of Redis's CPU, its own housekeeping included, under a
// dispatcher that has nothing to start. Each tenant has two messages and one
// token an hour, so one message waits. The rate is lifted afterwards.
func (l *lab) idle(tenants int) measure {
	return func(ctx context.Context) (figures, error) {
		return l.inTurn(func(int) (float64, error) {
			return withRedis(func(s *server) (float64, error) { return l.idleOnce(ctx, s, tenants) })
		}, nil)
	}
}

func (l *lab) idleOnce(ctx context.Context, s *server, tenants int) (percent float64, err error) {
	d, err := dispatcherOn(ctx, s.consumer, qos.Limits{Rate: qos.Per(1, time.Hour)})
	if err != nil {
		return 0, err
	}
	ld := load{messages: 2 * tenants, tenants: tenants}
	if err := ld.send(ctx, d, 1, fairlane.fillBatch); err != nil {
		return 0, err
	}
	// One more message, sent at the end, shows that the dispatcher was listening.
	all, admitted := newTally(ld.messages+1), newTally(tenants)
	var handled atomic.Int64
	handle := func(n int) {
		handled.Add(1)
		admitted.mark(n)
		all.mark(n)
	}
	watch := func(ctx context.Context) error {
		if tenants > 0 {
			if err := admitted.await(ctx, patience); err != nil {
				return err
			}
		}
		time.Sleep(2 * warmUp)
		cpu, err := s.cpuDuring(ctx, func() error { time.Sleep(l.idling); return nil })
		if err != nil {
			return err
		}
		percent = 100 * cpu.Seconds() / l.idling.Seconds()
		if n := handled.Load(); n != int64(tenants) {
			return fmt.Errorf("%d messages were handled on %d tokens", n, tenants)
		}
		if err := d.plans.Update(oneTier(qos.Limits{})); err != nil {
			return err
		}
		return d.enqueue(ctx, newMessage(ld.messages, quietTenant))
	}
	_, err = all.consume(ctx, func(ctx context.Context) error { return d.run(ctx, handle) }, watch)
	return percent, err
}
