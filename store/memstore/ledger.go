package memstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A Ledger is a [store.Ledger] in memory. It orders the writes of this process
// alone.
type Ledger struct {
	mu      sync.Mutex
	entries map[ledgerKey]ledgerEntry
	sweepIn int // writes until forgotten entries are next dropped
}

var _ store.Ledger = (*Ledger)(nil)

type ledgerKey struct{ tenant, resource string }

type ledgerEntry struct {
	written store.Stamp // the latest write that succeeded
	begun   store.Stamp // the latest that was begun and not rejected
	before  store.Stamp // what begun was when the holder came
	holder  string
	until   time.Time // the end of the hold
	forget  time.Time
}

// NewLedger returns an empty ledger.
func NewLedger() *Ledger { return &Ledger{entries: map[ledgerKey]ledgerEntry{}} }

// Acquire implements [store.Ledger].
func (l *Ledger) Acquire(ctx context.Context, h store.Hold) ([]store.Standing, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	standings := make([]store.Standing, len(h.Resources))
	for i, resource := range h.Resources {
		standings[i] = l.load(h, resource, now).standing(h, now)
	}
	if slices.Contains(standings, store.Busy) {
		return standings, nil
	}
	for i, resource := range h.Resources {
		if standings[i] != store.Fresh {
			continue
		}
		e := l.load(h, resource, now)
		if e.holder != h.ID {
			e.holder, e.before, e.begun = h.ID, e.begun, h.Stamp
		}
		e.until = now.Add(h.TTL)
		l.save(h, resource, e, now)
	}
	return standings, nil
}

func (e ledgerEntry) standing(h store.Hold, now time.Time) store.Standing {
	switch {
	case h.Stamp <= e.written:
		return store.Stale
	case e.holder == h.ID:
		return store.Fresh
	case now.Sub(time.Unix(0, int64(h.Stamp))) >= h.Keep:
		return store.TooOld
	case now.Before(e.until):
		return store.Busy
	case h.Stamp < e.begun:
		return store.Behind
	}
	return store.Fresh
}

// Renew implements [store.Ledger].
func (l *Ledger) Renew(_ context.Context, h store.Hold) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, resource := range h.Resources {
		if l.load(h, resource, now).holder != h.ID {
			return store.ErrLeaseLost
		}
	}
	for _, resource := range h.Resources {
		e := l.load(h, resource, now)
		e.until = now.Add(h.TTL)
		l.save(h, resource, e, now)
	}
	return nil
}

// Release implements [store.Ledger].
func (l *Ledger) Release(_ context.Context, h store.Hold, effects []store.Effect) error {
	if len(effects) != len(h.Resources) {
		return fmt.Errorf("memstore: %d effects for %d resources", len(effects), len(h.Resources))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for i, resource := range h.Resources {
		e := l.load(h, resource, now)
		held := e.holder == h.ID
		switch {
		case effects[i] == store.Written:
			e.written = max(e.written, h.Stamp)
		case !held:
			continue
		case effects[i] == store.Rejected:
			e.begun = e.before
		}
		if held {
			e.holder, e.until = "", time.Time{}
		}
		l.save(h, resource, e, now)
	}
	return nil
}

func (l *Ledger) load(h store.Hold, resource string, now time.Time) ledgerEntry {
	if e := l.entries[ledgerKey{h.Tenant, resource}]; now.Before(e.forget) {
		return e
	}
	return ledgerEntry{}
}

func (l *Ledger) save(h store.Hold, resource string, e ledgerEntry, now time.Time) {
	e.forget = slices.MaxFunc([]time.Time{
		e.forget, e.until, now.Add(h.Keep), time.Unix(0, int64(h.Stamp)).Add(h.Keep),
	}, time.Time.Compare)
	l.entries[ledgerKey{h.Tenant, resource}] = e
	if l.sweepIn--; l.sweepIn > 0 {
		return
	}
	kept := map[ledgerKey]ledgerEntry{} // a new one, since a map never shrinks
	for key, e := range l.entries {
		if now.Before(e.forget) {
			kept[key] = e
		}
	}
	l.entries, l.sweepIn = kept, 2*len(kept)+1024
}
