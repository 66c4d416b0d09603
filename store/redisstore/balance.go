package redisstore

import (
	"slices"
	"sync"
	"time"

	"github.com/fairlane/fairlane/store"
)

const (
	// A shard that is not its turn is asked what it has at most this often.
	surveyEvery = 20 * time.Millisecond
	// A request for more leases than this is for tiny messages, and is cheaper
	// to ask of one shard than to divide.
	divideUpTo = 64
	// maxAbandoned is how many failed claims are remembered for each shard.
	// Earlier ones come back when their leases run out.
	maxAbandoned = 16
)

// A balancer divides a process's worker time among shards so that tiers get
// their shares over all of them. A tier's share is split by where its ready
// tenants are: the shard of a lone VIP has all of the VIP share, and only its
// portion of the trial share. A shard's weight is the sum of its portions.
type balancer struct {
	mu    sync.Mutex
	views []view
}

// A view is what a shard last said.
type view struct {
	tiers  []tierLoad
	weight float64
	// Whether it has anybody left to start, and anybody quick or quiet.
	ready, express bool
	// credit is the worker time, in seconds, that the shard is owed.
	credit float64

	asked, due time.Time // when it answered, and when to ask again regardless
	abandoned  []byte
}

// A tierLoad is a tier's tenants in one shard.
type tierLoad struct {
	name           string
	share          float64
	weight         float64 // of those that were ready when the shard was asked
	portion        float64 // of the tier's weight over all shards
	ready, express bool
}

// inPlay reports whether the shard has work, or a debt to work off.
func (v *view) inPlay() bool { return v.weight > 0 && (v.ready || v.credit < 0) }

// reweigh follows a change of any view.
func (b *balancer) reweigh() {
	totals := map[string]float64{}
	for _, v := range b.views {
		for _, t := range v.tiers {
			totals[t.name] += t.weight
		}
	}
	for i := range b.views {
		v := &b.views[i]
		v.weight, v.ready, v.express = 0, false, false
		for j := range v.tiers {
			t := &v.tiers[j]
			// For a tier with nobody ready, the portion of a first tenant.
			t.portion = max(t.weight, 1) / (totals[t.name] + max(1-t.weight, 0))
			v.weight += t.share * t.portion * min(t.weight, 1)
			v.ready, v.express = v.ready || t.ready, v.express || t.express
		}
	}
}

// charge takes worker time from one shard's credit, and spreads it by weight
// over all that are in play. A shard without work saves nothing.
func (b *balancer) charge(shard int, cost time.Duration) {
	var weights, credits float64
	b.views[shard].credit -= cost.Seconds()
	for i := range b.views {
		if v := &b.views[i]; v.inPlay() {
			weights, credits = weights+v.weight, credits+v.credit
		}
	}
	for i := range b.views {
		v := &b.views[i]
		if !v.inPlay() {
			v.credit = 0
			continue
		}
		v.credit = min(max(v.credit-credits*v.weight/weights, -maxCredit), maxCredit*float64(boolByte(v.ready)))
	}
}

// maxCredit, in seconds, bounds what a shard saves while headroom keeps it waiting.
const maxCredit = 30

// settled corrects a shard's charge by what its leases cost beyond their estimates.
func (b *balancer) settled(shard int, extra time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(shard, extra)
}

// A round is one Claim's way through the shards.
type round struct {
	*balancer
	shards []*shard
	states []roundState
}

type roundState struct {
	stale bool // its view may be out of date
	spent bool // it has no more to give in this round
}

// begin starts a round. Unless we are watching, any view may be out of date.
func (b *balancer) begin(shards []*shard, watching bool) *round {
	b.mu.Lock()
	defer b.mu.Unlock()
	r, now := &round{b, shards, make([]roundState, len(shards))}, time.Now()
	for i, s := range shards {
		r.states[i] = roundState{stale: !watching || s.woken.Load() || !now.Before(b.views[i].due), spent: s.outage() != nil}
	}
	return r
}

// next chooses the shard to ask, and for how much of req.
func (r *round) next(req store.ClaimRequest) (*ask, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	best, woken, survey, weights := -1, -1, -1, 0.0
	for i, state := range r.states {
		v := &r.views[i]
		hasWork := v.express || v.ready && req.Slow > 0
		if state.spent || !state.stale && !hasWork {
			continue
		}
		if hasWork {
			weights += v.weight
		} else if v.credit >= 0 {
			woken = i
		}
		if best < 0 || v.credit > r.views[best].credit {
			best = i
		}
		if state.stale && len(r.views) > 1 && time.Since(v.asked) >= surveyEvery {
			survey = i
		}
	}
	switch {
	case best < 0:
		return nil, false
	case woken >= 0: // it had nothing and owes nothing, so it need not wait for a turn
		best = woken
	case survey >= 0 && survey != best:
		// A VIP may have come to a shard whose old weight would not earn it a turn.
		best, req.Leases = survey, 0
	}
	v := &r.views[best]
	if req.Leases > 0 && req.Leases <= divideUpTo && weights > 0 && len(r.views) > 1 {
		req.Leases = max(int(float64(req.Leases)*min(v.weight/weights, 1)+0.5), 1)
	}
	a := &ask{shard: r.shards[best], req: req, abandoned: v.abandoned}
	v.abandoned = nil
	if len(r.views) > 1 {
		for _, t := range v.tiers {
			a.portions = appendFloat(appendText(a.portions, t.name), t.portion)
		}
	}
	a.shard.woken.Store(false) // before the call, or a wake during it would be lost
	return a, true
}

// record takes in a shard's answer.
func (r *round) record(a *ask, ans answer, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := a.shard.index
	v := &r.views[i]
	v.tiers, v.asked = ans.tiers, time.Now()
	v.due = v.asked.Add(ans.next)
	if err != nil {
		v.due = v.asked.Add(probeEvery)
		v.abandoned = slices.Concat(v.abandoned, a.abandoned, a.id[:])
		v.abandoned = v.abandoned[:min(len(v.abandoned), maxAbandoned*len(a.id))]
		a.shard.woken.Store(true)
	}
	r.states[i] = roundState{spent: err != nil || len(ans.leases) < a.req.Leases}
	r.reweigh()
	r.charge(i, ans.estimate)
}

// wait is how soon a shard is due to be asked again.
func (r *round) wait() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := poll
	for i := range r.views {
		if r.shards[i].outage() == nil {
			wait = min(wait, time.Until(r.views[i].due))
		}
	}
	return max(wait, 1)
}
