package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// patience is how long a side may handle nothing before its messages count as lost.
const patience = 15 * time.Second

// A tally checks that each of a run's messages is handled exactly once.
type tally struct {
	times    []atomic.Int32 // by the message's number
	distinct atomic.Int64
	strays   atomic.Int64
	all      chan struct{} // closed when each has been handled
}

func newTally(messages int) *tally {
	return &tally{times: make([]atomic.Int32, messages), all: make(chan struct{})}
}

// mark records that message n was handled.
func (t *tally) mark(n int) {
	switch {
	case n < 0 || n >= len(t.times):
		t.strays.Add(1)
	case t.times[n].Add(1) == 1 && t.distinct.Add(1) == int64(len(t.times)):
		close(t.all)
	}
}

// await returns when every message has been handled, or none has for too long.
func (t *tally) await(ctx context.Context, patience time.Duration) error {
	for {
		before := t.distinct.Load()
		select {
		case <-t.all:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(patience):
			if t.distinct.Load() == before {
				return fmt.Errorf("nothing was handled for %v: %w", patience, t.check())
			}
		}
	}
}

func (t *tally) check() error {
	var missing, repeated int
	for i := range t.times {
		switch times := t.times[i].Load(); {
		case times == 0:
			missing++
		case times > 1:
			repeated++
		}
	}
	if strays := t.strays.Load(); missing > 0 || repeated > 0 || strays > 0 {
		return fmt.Errorf("of %d messages, %d were not handled and %d more than once; %d others were never sent",
			len(t.times), missing, repeated, strays)
	}
	return nil
}

// consume runs a consumer beside during, which may be nil, until each message
// has been handled, and returns how long that took. It then stops the consumer
// and checks the tally.
func (t *tally) consume(ctx context.Context, consumer, during func(context.Context) error) (time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	began, stopped := time.Now(), make(chan error, 1)
	go func() {
		stopped <- consumer(ctx)
		stop(errors.New("the consumer stopped early"))
	}()
	var err error
	if during != nil {
		err = during(ctx)
	}
	if err == nil {
		err = t.await(ctx, patience)
	}
	took := time.Since(began)
	stop(nil)
	if err = errors.Join(err, <-stopped); err != nil {
		return 0, err
	}
	return took, t.check()
}

// drainAll handles the given number of waiting messages with a handler that
// does nothing, and returns how long that took.
func drainAll(ctx context.Context, q queue, messages int) (time.Duration, error) {
	t := newTally(messages)
	return t.consume(ctx, func(ctx context.Context) error { return q.run(ctx, t.mark) }, nil)
}
