package redo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

var errHoldLost = errors.New("redo: the hold on the resource is lost")

// acquire waits until none of the resources is busy. The hold lasts for at
// least its TTL from the time that acquire returns.
func (g *Guard) acquire(ctx context.Context, hold store.Hold) (standings []store.Standing, since time.Time, err error) {
	deadline := time.Now().Add(g.cfg.Wait)
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
		since = time.Now()
		if standings, err = g.cfg.Ledger.Acquire(ctx, hold); err != nil {
			// The ledger may have granted it. If this fails too, the hold runs out.
			_ = g.tryRelease(ctx, hold, slices.Repeat([]store.Effect{store.Rejected}, len(hold.Resources)))
			return nil, since, fmt.Errorf("redo: ask the ledger: %w", err)
		}
		busy := slices.Index(standings, store.Busy)
		if busy < 0 {
			return standings, since, nil
		}
		if !since.Before(deadline) {
			err = fmt.Errorf("redo: another write holds resource %q", hold.Resources[busy])
			return nil, since, retry.Postpone(time.Second, retry.Because(ReasonBusy, err))
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
		}
	}
	return nil, since, fmt.Errorf("redo: wait for the resource: %w", ctx.Err())
}

// holding renews the hold while write runs. It ends write's context as soon as
// it cannot be sure of the hold.
func (g *Guard) holding(ctx context.Context, hold store.Hold, since time.Time, write func(context.Context) error) error {
	if time.Since(since) >= hold.TTL {
		return errHoldLost
	}
	writing, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	expiry := time.AfterFunc(hold.TTL-time.Since(since), func() { lose(errHoldLost) })
	defer expiry.Stop()

	// Renewal outlasts ctx, since write may.
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer stop()
	renewer.Go(func() {
		for {
			select {
			case <-time.After(hold.TTL / 4):
			case <-renewing.Done():
				return
			}
			asked := time.Now()
			switch err := g.cfg.Ledger.Renew(renewing, hold); {
			case err == nil:
				expiry.Reset(hold.TTL - time.Since(asked))
			case errors.Is(err, store.ErrLeaseLost):
				lose(errHoldLost)
				return
			}
		}
	})

	err := write(writing)
	if errors.Is(context.Cause(writing), errHoldLost) {
		g.cfg.Logger.WarnContext(ctx, "redo: a write outlasted its hold, and may have landed after a newer one",
			"tenant", hold.Tenant, "resource", hold.Resources[0], "resources", len(hold.Resources))
	}
	return err
}

// release records the effects. If it cannot, they stay unknown, which is safe,
// so the caller still learns what became of its write.
func (g *Guard) release(ctx context.Context, hold store.Hold, effects []store.Effect) {
	if err := g.tryRelease(ctx, hold, effects); err != nil {
		g.cfg.Logger.WarnContext(ctx, "redo: the ledger did not record a write's effect",
			"tenant", hold.Tenant, "resource", hold.Resources[0], "resources", len(hold.Resources), "error", err)
	}
}

func (g *Guard) tryRelease(ctx context.Context, hold store.Hold, effects []store.Effect) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	return g.cfg.Ledger.Release(ctx, hold, effects)
}
