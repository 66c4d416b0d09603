// Package codelscene puts an AMQP consumer through a script of handler and
// network speeds and records how it fares. The tests of package codel play the
// scenes in virtual time, and the benchmark plays them on RabbitMQ.
package codelscene

import (
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/codel"
)

// The settings of every scene, and the speeds of a healthy phase.
const (
	Target   = 100 * time.Millisecond
	Interval = 20 * time.Millisecond
	Delay    = 50 * time.Millisecond
	Handling = 4 * time.Millisecond
)

// Hung is a handling time that outlasts any scene.
const Hung = time.Hour

// A Phase is a stretch of time with one speed of network and handler.
type Phase struct {
	Name        string
	Length      time.Duration
	Delay       time.Duration // each way
	Handling    time.Duration
	Exponential bool // Handling is a mean
}

// An Actor is a consumer with one worker.
type Actor struct {
	Prefetch int  // zero for a codel.Consumer
	Wrap     bool // use codel.Wrap on the fixed prefetch
	Phases   []Phase

	Queue    string
	Dial     func(context.Context) (*amqp.Connection, error)
	SetDelay func(time.Duration)
}

// Body returns a message body that carries the present time.
func Body() []byte {
	return binary.AppendVarint(nil, time.Now().UnixNano())
}

// Play runs the actor's phases, the first of which includes connecting.
func (a Actor) Play(ctx context.Context) (*Trace, error) {
	t := &Trace{start: time.Now(), Phases: a.Phases}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a.SetDelay(a.Phases[0].Delay)
	var end time.Duration
	for _, p := range a.Phases {
		defer time.AfterFunc(end, func() { a.SetDelay(p.Delay) }).Stop()
		end += p.Length
	}
	defer time.AfterFunc(end, stop).Stop()

	cfg := codel.Config{Target: Target, Interval: Interval, Hooks: t.hooks()}
	handle := handler(ctx, t)
	if a.Prefetch > 0 {
		if !a.Wrap {
			cfg.Target = Hung // only to time the waits
		}
		return t, a.loop(ctx, cfg, handle)
	}
	c, err := codel.NewConsumer(codel.ConsumerConfig{Config: cfg, Queue: a.Queue, Dial: a.Dial, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	return t, c.Run(ctx, func(_ context.Context, d amqp.Delivery) { handle(d) })
}

func (a Actor) loop(ctx context.Context, cfg codel.Config, handle func(amqp.Delivery)) error {
	conn, err := a.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := ch.Qos(a.Prefetch, 0, false); err != nil {
		return err
	}
	cfg.Hooks.Window(a.Prefetch)
	deliveries, err := ch.Consume(a.Queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	buf, err := codel.Wrap(ctx, deliveries, cfg)
	if err != nil {
		return err
	}
	for d := range buf.Deliveries() {
		handle(d)
	}
	if ctx.Err() == nil {
		return amqp.ErrClosed
	}
	return nil
}

func handler(ctx context.Context, t *Trace) func(amqp.Delivery) {
	random := rand.New(rand.NewPCG(1, 2))
	// Timers ring up to a millisecond late. Taking that off the next sleep keeps the mean right.
	var overslept time.Duration
	return func(d amqp.Delivery) {
		start := time.Now()
		p := t.phaseAt(start)
		took := p.Handling
		if p.Exponential {
			took = time.Duration(random.ExpFloat64() * float64(took))
		}
		select {
		case <-time.After(took - overslept):
		case <-ctx.Done():
		}
		overslept = min(max(overslept+time.Since(start)-took, 0), time.Millisecond)

		published, _ := binary.Varint(d.Body)
		t.record(&t.Ages, start, start.Sub(time.Unix(0, published)))
		t.record(&t.Work, start, time.Since(start))
		_ = d.Ack(false) // a lost channel shows in the figures
	}
}
