package memstore

import (
	"context"
	"strings"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A tenant whose messages are tiny starts several in one turn, up to this much
// worker time. Its account is charged for each, so shares stay exact. One with no
// estimate yet has one of this many parts of the room for slow leases, which is
// large only while such leases have proved tiny.
const (
	turnTime   = 250 * time.Microsecond
	turnLeases = 64
	turnParts  = 32
)

// batchBytes ends a batch.
const batchBytes = 4 << 20

// A claiming is one call of Claim in progress.
type claiming struct {
	req        store.ClaimRequest
	leases     []store.Lease
	deliveries []store.Delivery // backs the leases' Deliveries
	ids        strings.Builder  // and their IDs
	firstTurn  int
	suspect    bool
}

func (c *claiming) full() bool { return c.suspect || len(c.leases) >= c.req.Leases }

// Claim implements [store.Queue].
func (q *Queue) Claim(_ context.Context, req store.ClaimRequest) (store.Claim, error) {
	q.lock()
	defer q.mu.Unlock()
	q.reap()
	for len(q.timers) > 0 && time.Duration(q.timers[0].key) <= q.now {
		q.place(q.timers[0].item)
	}
	req.Batch = max(req.Batch, 1)
	c := claiming{req: req, firstTurn: req.Slow / turnParts}
	for !c.full() {
		express := c.req.Slow <= 0
		t := q.pick(express)
		if t == nil {
			break
		}
		q.turn(&c, t, express)
		if express {
			t.tier.express.remove(&t.expressPos) // to the back
		}
		q.place(t)
	}
	next := q.leases.reapAt()
	if len(q.timers) > 0 {
		next = min(next, time.Duration(q.timers[0].key))
	}
	if next == never {
		return store.Claim{Leases: c.leases}, nil
	}
	return store.Claim{Leases: c.leases, Next: max(next-q.now, 1)}, nil
}

// turn starts as many of the tenant's leases as one turn allows.
func (q *Queue) turn(c *claiming, t *tenant, express bool) {
	slow := !express && !t.quick(q.now)
	most := c.firstTurn
	if t.measured {
		most = int(turnTime / t.estimate)
	}
	for i := range min(max(most, 1), turnLeases) {
		if c.full() || t.capped() || slow && c.req.Slow <= 0 || q.waitsToFill(t, &c.req) {
			return
		}
		// Keys that hold up the rest of a turn may well be free by the next.
		items := q.takeBatch(c, t, i == 0 || c.req.Batch > 1)
		if items == nil {
			return
		}
		l, id := q.leases.add(lease{
			serial: q.nextSerial(), tenant: t, tier: t.tier, items: items, express: express,
			estimate: t.estimate, claimed: q.now, ttl: c.req.TTL, expires: q.now + c.req.TTL,
		})
		q.start(l)
		c.add(l, id, slow, q.now)
	}
}

// takeBatch returns the messages of one lease, linked by next.
func (q *Queue) takeBatch(c *claiming, t *tenant, mayPark bool) (first *item) {
	last := &first
	for n, size := 0, 0; n < c.req.Batch && size < batchBytes; n++ {
		it := t.next(q.now, mayPark)
		if it == nil {
			break
		}
		if it.crashes >= store.SuspectAfter {
			if c.suspect = first == nil; c.suspect {
				return it
			}
			t.bucketOf(it).refund(q.now)
			t.retryTurn = it.retry
			t.rejoin(it)
			break
		}
		*last, last, size = it, &it.next, size+len(it.msg.Body)
	}
	return first
}

// waitsToFill holds a tenant back while its batch is short of messages or tokens.
func (q *Queue) waitsToFill(t *tenant, req *store.ClaimRequest) bool {
	if req.Batch == 1 || t.line.len == 0 || len(t.front) > 0 || t.retryDue(q.now) && t.retryBucket.has(q.now) {
		return false
	}
	t.fillTo = int(min(float64(req.Batch), t.bucket.burst))
	t.fillUntil = min(t.startedAt+req.BatchWait, t.bucket.holdsAt(float64(min(t.fillTo, t.line.len))))
	if t.line.len < t.fillTo {
		t.fillUntil = max(t.fillUntil, t.line.head.accepted+req.BatchWait)
	}
	return t.fillUntil > q.now
}

func (c *claiming) add(l *lease, id leaseID, slow bool, now time.Duration) {
	if c.leases == nil { // room for what is surely there; append finds more
		n := min(c.req.Leases, (1+l.tenant.first())*len(l.tier.ready), 2048)
		c.leases, c.deliveries = make([]store.Lease, 0, n), make([]store.Delivery, 0, n)
		c.ids.Grow(n * len(id))
	}
	from := len(c.deliveries)
	for it := l.items; it != nil; it = it.next {
		d := store.Delivery{Message: it.msg, Waited: now - it.due, Crashes: it.crashes}
		if it.tried {
			d.Age = now - it.first
		}
		c.deliveries = append(c.deliveries, d)
	}
	c.ids.Write(id[:])
	to := len(c.deliveries)
	c.leases = append(c.leases, store.Lease{
		ID: c.ids.String()[c.ids.Len()-len(id):], Tier: l.tier.name, Slow: slow, Deliveries: c.deliveries[from:to:to],
	})
	if slow {
		c.req.Slow--
	}
}
