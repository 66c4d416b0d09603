package memstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/fairlane/fairlane/store"
)

type lease struct {
	serial uint64 // zero in a free slot
	tenant *tenant
	tier   *tier // the one that was charged; the tenant may move
	items  *item

	estimate, overrun     time.Duration
	claimed, ttl, expires time.Duration
	express, alone        bool
}

// A leaseID is a lease's slot and serial.
type leaseID [12]byte

// A leaseTable finds leases without hashing, and reuses their memory.
type leaseTable struct {
	slots    []lease
	free     []uint32
	earliest time.Duration // no lease expires before
}

func (lt *leaseTable) empty() bool { return len(lt.free) == len(lt.slots) }

func (lt *leaseTable) reapAt() time.Duration {
	if lt.empty() {
		return never
	}
	return lt.earliest
}

// add returns the stored lease, which is valid until the next add.
func (lt *leaseTable) add(l lease) (*lease, leaseID) {
	lt.earliest = min(lt.reapAt(), l.expires)
	if len(lt.free) == 0 {
		lt.free, lt.slots = append(lt.free, uint32(len(lt.slots))), append(lt.slots, lease{})
	}
	slot := lt.free[len(lt.free)-1]
	lt.free, lt.slots[slot] = lt.free[:len(lt.free)-1], l
	var id leaseID
	binary.BigEndian.PutUint32(id[:], slot)
	binary.BigEndian.PutUint64(id[4:], l.serial)
	return &lt.slots[slot], id
}

// find returns a lease that has not run out, and its slot, or nil.
func (lt *leaseTable) find(id string, now time.Duration) (*lease, uint32) {
	if len(id) != len(leaseID{}) {
		return nil, 0
	}
	slot, serial := binary.BigEndian.Uint32([]byte(id)), binary.BigEndian.Uint64([]byte(id[4:]))
	if int(slot) >= len(lt.slots) || lt.slots[slot].serial != serial || lt.slots[slot].expires <= now {
		return nil, 0
	}
	return &lt.slots[slot], slot
}

func (lt *leaseTable) remove(slot uint32) {
	lt.slots[slot], lt.free = lease{}, append(lt.free, slot)
}

// Renew implements [store.Queue].
func (q *Queue) Renew(_ context.Context, renewals []store.Renewal) error {
	q.lock()
	defer q.mu.Unlock()
	var refused []store.Refusal
	for i, r := range renewals {
		l, _ := q.leases.find(r.Lease, q.now)
		if l == nil {
			refused = append(refused, store.Refusal{Index: i, Err: store.ErrLeaseLost})
			continue
		}
		l.expires, l.alone = q.now+l.ttl, l.alone || r.Alone
		q.overrun(l, r.Worked)
		q.place(l.tenant)
	}
	return partial(refused)
}

// Settle implements [store.Queue].
func (q *Queue) Settle(_ context.Context, settlements []store.Settlement) error {
	q.lock()
	defer q.wakeAndUnlock()
	var (
		refused []store.Refusal
		changed *tenant // neighbours are often of one tenant, which is placed once
	)
	for i := range settlements {
		s := &settlements[i]
		l, slot := q.leases.find(s.Lease, q.now)
		if err := checkSettlement(l, s); err != nil {
			refused = append(refused, store.Refusal{Index: i, Err: err})
			continue
		}
		if changed != nil && changed != l.tenant {
			q.place(changed)
		}
		changed = l.tenant
		q.settle(l, s)
		q.leases.remove(slot)
	}
	if changed != nil {
		q.place(changed)
	}
	return partial(refused)
}

func checkSettlement(l *lease, s *store.Settlement) error {
	if l == nil {
		return store.ErrLeaseLost
	}
	if s.Unstarted || s.Results == nil {
		return nil
	}
	n := 0
	for it := l.items; it != nil; it = it.next {
		n++
	}
	if n != len(s.Results) {
		return fmt.Errorf("memstore: %d results for a lease of %d messages", len(s.Results), n)
	}
	return nil
}

// pop unlinks and returns the lease's next message, or nil.
func (l *lease) pop() *item {
	it := l.items
	if it != nil {
		l.items, it.next = it.next, nil
	}
	return it
}

func (q *Queue) settle(l *lease, s *store.Settlement) {
	t := l.tenant
	t.fillUntil = 0
	if s.Unstarted {
		q.finish(l, 0)
		for it := l.pop(); it != nil; it = l.pop() {
			t.bucketOf(it).refund(q.now)
			t.rejoin(it)
		}
		return
	}
	worked := max(s.Worked, time.Microsecond) // so that turns rotate in virtual time too
	q.finish(l, worked)
	t.measure(q.now, worked)
	for i, it := 0, l.pop(); it != nil; i, it = i+1, l.pop() {
		if s.Results == nil {
			t.end(it)
		} else {
			q.move(l, it, &s.Results[i])
		}
	}
}

func (q *Queue) move(l *lease, it *item, result *store.Result) {
	t := l.tenant
	switch result.Outcome {
	case store.Retry:
		it.msg.Attempt++
		fallthrough
	case store.Postpone:
		if !it.tried {
			it.tried, it.first = true, l.claimed
		}
		it.retry, it.due, it.crashes = true, q.now+min(max(result.Wait, 0), never), 0
		t.rejoin(it)
	case store.Release:
		t.rejoin(it)
	case store.Fail:
		q.addFinal(t, it, result)
		t.end(it)
	case store.Done:
		t.end(it)
	}
}

// reap takes back the messages of leases that have run out.
func (q *Queue) reap() {
	if q.now < q.leases.reapAt() {
		return
	}
	q.leases.earliest = never
	for slot := range q.leases.slots {
		l := &q.leases.slots[slot]
		if l.serial == 0 {
			continue
		}
		if l.expires > q.now {
			q.leases.earliest = min(q.leases.earliest, l.expires)
			continue
		}
		q.finish(l, l.estimate+l.overrun)
		for it := l.pop(); it != nil; it = l.pop() {
			if it.crashes < store.SuspectAfter || l.alone {
				it.crashes++
			}
			l.tenant.rejoin(it)
		}
		l.tenant.fillUntil = 0
		q.place(l.tenant)
		q.leases.remove(uint32(slot))
	}
}
