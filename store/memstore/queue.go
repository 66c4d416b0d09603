// Package memstore keeps queues, the redo log and the stamp ledger in memory.
//
// Everything in it is gone when the process exits. That includes messages that
// a listener has already acked, and requests that were answered with 202. Use
// it in tests, where it runs in the virtual time of testing/synctest, and for
// work that may be lost. It starts no goroutines.
//
//	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: plans})
package memstore

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A Queue holds tenants' messages and their final failures.
type Queue struct {
	epoch time.Time

	mu      sync.Mutex
	now     time.Duration // since epoch; read once for each call
	serial  uint64        // rises with each use: orders messages, breaks ties, names leases
	tenants map[string]*tenant
	peak    int // the most tenants since the map was made
	tiers   []*tier
	clock   tag           // of the tiers
	timers  heap[*tenant] // by when to look at them again
	leases  leaseTable
	finals  finalList
	// No tenant with messages has a plan older than these.
	oldestConfigured, oldestLookedUp store.Version
	lastPlan                         *store.Plan

	watchers map[*func()]struct{}
}

var (
	_ store.Queue     = (*Queue)(nil)
	_ store.Inspector = (*Queue)(nil)
	_ store.Finals    = (*Queue)(nil)
)

// never is later than any time, yet safe to add to one.
const never = time.Duration(math.MaxInt64 / 2)

// NewQueue returns an empty queue.
func NewQueue() *Queue {
	return &Queue{
		epoch: time.Now(), tenants: map[string]*tenant{}, watchers: map[*func()]struct{}{},
		oldestConfigured: newestVersion, oldestLookedUp: newestVersion,
	}
}

func (q *Queue) lock() {
	q.mu.Lock()
	q.now = time.Since(q.epoch)
}

func (q *Queue) wakeAndUnlock() {
	for wake := range q.watchers {
		(*wake)()
	}
	q.mu.Unlock()
}

func (q *Queue) nextSerial() uint64 {
	q.serial++
	return q.serial
}

// Enqueue implements [store.Queue].
func (q *Queue) Enqueue(_ context.Context, entries []store.Entry) error {
	q.lock()
	defer q.wakeAndUnlock()
	var refused []store.Refusal
	for i := range entries {
		e := &entries[i]
		t := q.tenant(e.Message.Tenant)
		q.adopt(t, e.Plan)
		if !q.accept(t, &item{msg: t.keepMessage(e.Message), latest: e.LatestWins}) {
			refused = append(refused, store.Refusal{Index: i, Err: store.ErrBacklogFull})
		}
		q.place(t)
	}
	return partial(refused)
}

// Watch implements [store.Queue].
func (q *Queue) Watch(ctx context.Context, wake func()) {
	q.mu.Lock()
	q.watchers[&wake] = struct{}{}
	q.mu.Unlock()
	wake() // for what came before we were listening
	<-ctx.Done()
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.watchers, &wake)
}

// tenant returns the named tenant, adding it if need be. The caller must place it.
func (q *Queue) tenant(name string) *tenant {
	t := q.tenants[name]
	if t == nil {
		t = &tenant{
			name: name, plan: &noPlan, tier: q.tier(""), bucket: unlimitedBucket, retryBucket: unlimitedBucket,
			estimate: firstEstimate, workedAt: -never, startedAt: -never,
		}
		q.tenants[name] = t
		q.peak = max(q.peak, len(q.tenants))
	}
	return t
}

func (q *Queue) forget(t *tenant) {
	q.timers.remove(&t.timerPos)
	delete(q.tenants, t.name)
	if len(q.tenants) < q.peak/4 { // a Go map never shrinks
		q.tenants, q.peak = maps.Collect(maps.All(q.tenants)), len(q.tenants)
	}
}

func partial(refused []store.Refusal) error {
	if len(refused) == 0 {
		return nil
	}
	return &store.PartialError{Refused: refused}
}
