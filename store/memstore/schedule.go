package memstore

import (
	"time"

	"github.com/fairlane/fairlane/internal/status"
	"github.com/fairlane/fairlane/store"
)

// The constants of fair dispatch, which docs/architecture.md explains. The Redis
// store's scripts have the same.
const (
	firstEstimate = 100 * time.Millisecond
	maxEstimate   = time.Second
	maxTierDebt   = 30 * time.Second
	quickLimit    = 50 * time.Millisecond // a message that takes longer makes its tenant slow
	remember      = time.Minute           // slowness, and an idle tenant's tag
)

// A tag is weighted worker time in nanoseconds. It wraps around, so only
// differences mean anything, and it never needs rebasing.
type tag int64

func (a tag) orLater(b tag) tag { return a + max(b-a, 0) }

func weighted(d time.Duration, weight int) tag { return tag(d) / tag(max(weight, 1)) }

// An account is what a tier or tenant has been given. Estimates for running
// work stay out of tag, and so out of the clocks: one that proves far too high
// would otherwise push back everyone who arrived meanwhile.
type account struct {
	tag     tag
	pending time.Duration
	change  time.Duration // too little yet to move tag
}

func (a *account) add(d time.Duration, weight int) {
	d += a.change
	a.tag, a.change = a.tag+weighted(d, weight), d%time.Duration(max(weight, 1))
}

// rank orders accounts: the lowest goes next.
func (a *account) rank(weight int) tag { return a.tag + weighted(a.pending, weight) }

// catchUp denies credit for the time spent not ready.
func (a *account) catchUp(clock tag, weight int) {
	a.tag = a.tag.orLater(clock - weighted(a.pending, weight))
}

type tier struct {
	account
	name       string
	share      int
	version    store.Version // of the plan that share came from
	clock      tag           // of its tenants
	ready      heap[*tenant] // by rank
	express    heap[*tenant] // the ready ones that are quick or quiet, in turn
	superseded int64
}

type tenant struct {
	account
	lanes
	name string
	plan *store.Plan
	tier *tier

	bucket, retryBucket bucket
	running             int
	estimate            time.Duration
	slowUntil           time.Duration
	worked, workedAt    time.Duration
	startedAt           time.Duration
	fillUntil           time.Duration // it waits for a batch to fill,
	fillTo              int           // or for its line to be this long

	readyPos, expressPos, timerPos int
	paused, measured, retryTurn    bool
}

func (q *Queue) tier(name string) *tier {
	for _, r := range q.tiers {
		if r.name == name {
			return r
		}
	}
	r := &tier{name: name, share: 1, version: noPlan.Version}
	q.tiers = append(q.tiers, r)
	return r
}

func (t *tenant) quick(now time.Duration) bool { return t.measured && now >= t.slowUntil }
func (t *tenant) quiet() bool                  { return t.running == 0 && t.waiting() == 1 }

func (t *tenant) capped() bool { return t.plan.MaxInFlight > 0 && t.running >= t.plan.MaxInFlight }

// readyAt is when the tenant may next start a message, as far as time decides.
func (t *tenant) readyAt() time.Duration {
	at := never
	if t.plan == &noPlan || t.paused || t.capped() {
		return at
	}
	if t.first() > 0 {
		at = t.bucket.holdsAt(1)
	}
	if len(t.retries) > 0 {
		at = min(at, max(t.retries[0].item.due, t.retryBucket.holdsAt(1)))
	}
	return max(at, t.fillUntil)
}

// forgetAt is when an idle tenant is no different from a new one. Whole seconds
// let many go in one wake-up.
func (t *tenant) forgetAt() time.Duration {
	at := max(t.workedAt+remember, t.bucket.holdsAt(t.bucket.burst), t.retryBucket.holdsAt(t.retryBucket.burst))
	return min(at, never).Truncate(time.Second) + time.Second
}

// place files a tenant that has changed: as ready, under a timer, or nowhere
// until something else changes.
func (q *Queue) place(t *tenant) {
	at, r := t.readyAt(), t.tier
	if at <= q.now {
		q.timers.remove(&t.timerPos)
		q.placeReady(t)
		return
	}
	r.ready.remove(&t.readyPos)
	r.express.remove(&t.expressPos)
	if t.waiting()+t.running == 0 && !t.paused {
		at = t.forgetAt()
	}
	switch {
	case at <= q.now:
		q.forget(t)
	case at < never:
		q.timers.set(t, &t.timerPos, int64(at), q.nextSerial())
	default:
		q.timers.remove(&t.timerPos)
	}
}

func (q *Queue) placeReady(t *tenant) {
	r := t.tier
	if len(r.ready) == 0 {
		r.catchUp(q.clock, r.share)
	}
	if t.readyPos == 0 {
		t.catchUp(r.clock, t.plan.Weight)
	}
	if rank := int64(t.rank(t.plan.Weight)); t.readyPos == 0 || r.ready[t.readyPos-1].key != rank {
		r.ready.set(t, &t.readyPos, rank, q.nextSerial())
	}
	if !t.quick(q.now) && !t.quiet() {
		r.express.remove(&t.expressPos)
	} else if t.expressPos == 0 {
		r.express.set(t, &t.expressPos, 0, q.nextSerial())
	}
}

// pick returns the tenant that goes next, of all or of the express ones.
func (q *Queue) pick(express bool) *tenant {
	var best *tenant
	for _, r := range q.tiers {
		tenants := r.ready
		if express {
			tenants = r.express
		}
		if len(tenants) > 0 && (best == nil || r.rank(r.share)-best.tier.rank(best.tier.share) < 0) {
			best = tenants[0].item
		}
	}
	return best
}

// start charges a new lease its estimate.
func (q *Queue) start(l *lease) {
	t, r := l.tenant, l.tier
	t.running++
	t.startedAt = q.now
	r.pending += l.estimate
	if !l.express {
		t.pending += l.estimate
		q.clock, r.clock = q.clock.orLater(r.tag), r.clock.orLater(t.tag)
	}
}

// charge adds worker time to the accounts that a lease is on.
func (q *Queue) charge(l *lease, d time.Duration) {
	t, r := l.tenant, l.tier
	r.add(d, r.share)
	r.tag -= max(r.tag-q.clock-weighted(maxTierDebt, r.share), 0)
	if !l.express {
		t.add(d, t.plan.Weight)
	}
}

// overrun charges a running lease for what it has worked beyond its estimate.
func (q *Queue) overrun(l *lease, worked time.Duration) {
	if extra := worked - l.estimate - l.overrun; extra > 0 {
		l.overrun += extra
		q.charge(l, extra)
	}
	if worked > quickLimit {
		l.tenant.slowUntil = q.now + remember
	}
}

// finish replaces a lease's estimate with what it cost.
func (q *Queue) finish(l *lease, cost time.Duration) {
	l.tenant.running--
	l.tier.pending -= l.estimate
	if !l.express {
		l.tenant.pending -= l.estimate
	}
	q.charge(l, cost-l.overrun)
}

// measure learns from a lease that has run to its end.
func (t *tenant) measure(now, worked time.Duration) {
	if !t.measured {
		t.estimate, t.measured = worked, true
	}
	t.estimate = min(((7*t.estimate + worked) / 8).Truncate(time.Microsecond), maxEstimate)
	if worked > quickLimit {
		t.slowUntil = now + remember
	}
	if now != t.workedAt {
		t.worked, t.workedAt = status.Faded(t.worked, now-t.workedAt), now
	}
	t.worked += worked
}
