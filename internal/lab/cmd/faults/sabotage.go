package main

import (
	"context"

	"github.com/fairlane/fairlane/internal/lab/history"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store"
)

// A sabotage breaks one promise from outside the library, to show that the
// checker notices. The zero sabotage breaks nothing.
type sabotage string

const (
	breakAck   sabotage = "ack"   // one batch in five is acked though the store never got it
	breakOrder sabotage = "order" // the queue is not told the keys
	breakGuard sabotage = "guard" // the ledger calls every write fresh
	breakRate  sabotage = "rate"  // the plans allow a quarter more than the checker does
)

// A proof is where a sabotage shows, and the count that it must raise.
type proof struct {
	scenario string
	count    func(history.Verdict) int
}

var proofs = map[sabotage]proof{
	breakAck:   {"listener", func(v history.Verdict) int { return v.Lost }},
	breakOrder: {"workers", func(v history.Verdict) int { return v.OutOfOrder }},
	breakGuard: {"guard", func(v history.Verdict) int { return v.StaleOverwrites }},
	breakRate:  {"workers", func(v history.Verdict) int { return v.OverRate }},
}

func (s sabotage) enqueue(next enqueueFunc) enqueueFunc {
	switch s {
	case breakAck:
		calls := 0
		return func(ctx context.Context, msgs ...qos.Message) error {
			if calls++; calls%5 == 1 {
				return nil
			}
			return next(ctx, msgs...)
		}
	case breakOrder:
		return func(ctx context.Context, msgs ...qos.Message) error {
			for i := range msgs {
				msgs[i].Key = ""
			}
			return next(ctx, msgs...)
		}
	default:
		return next
	}
}

func (s sabotage) rate(perSecond float64) float64 {
	if s == breakRate {
		return 1.25 * perSecond
	}
	return perSecond
}

func (s sabotage) ledger(l store.Ledger) store.Ledger {
	if s == breakGuard {
		return gullibleLedger{l}
	}
	return l
}

type gullibleLedger struct{ store.Ledger }

func (l gullibleLedger) Acquire(ctx context.Context, h store.Hold) ([]store.Standing, error) {
	standings, err := l.Ledger.Acquire(ctx, h)
	for i, s := range standings {
		if s == store.Stale {
			standings[i] = store.Fresh
		}
	}
	return standings, err
}
