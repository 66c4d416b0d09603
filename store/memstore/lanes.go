package memstore

import (
	"time"

	"github.com/fairlane/fairlane/store"
)

// An item is a message in the queue.
type item struct {
	msg      store.Message
	serial   uint64
	accepted time.Duration
	due      time.Duration // when it began to wait: accepted, or its retry's due time
	first    time.Duration // when its first attempt was claimed, if tried
	crashes  int
	next     *item // in a list
	pos      int   // in a heap

	lane   lane
	latest bool // it takes part in latest wins
	retry  bool // it spends the retry rate
	tried  bool
}

// A lane is where a tenant's message waits. Keys are looked at only when a
// message reaches the head of the line, so a backlog costs nothing for them.
type lane uint8

const (
	inLine   lane = iota // as accepted
	parked               // behind the message that holds its key
	inFront              // holds its key, and is older than all in the line
	retrying             // holds its key, in the failure queue
	gone                 // leased or superseded
)

// lanes holds one tenant's waiting messages.
type lanes struct {
	line    itemList
	slab    slab
	front   heap[*item]         // by serial
	retries heap[*item]         // by due time
	keys    map[string]itemList // the keys that are held, and who is parked behind each
	parked  int

	latest map[string]*item // by key, the waiting message that a later one may replace
	// barrier is the last keyed message without latest wins. Replacing one that
	// came before it might overtake it.
	barrier uint64
}

func (l *lanes) first() int   { return l.line.len + len(l.front) }
func (l *lanes) waiting() int { return l.first() + l.parked + len(l.retries) }

// An itemList is first in, first out. Its head is never an item that is gone.
type itemList struct {
	head, tail *item
	len        int
}

func (l *itemList) push(it *item) {
	if l.head == nil {
		l.head = it
	} else {
		l.tail.next = it
	}
	l.tail = it
	l.len++
}

// drop takes it out. From the middle, it is unlinked when the head gets there.
func (l *itemList) drop(it *item) {
	it.lane = gone
	l.len--
	for l.head != nil && l.head.lane == gone {
		passed := l.head
		l.head, passed.next = passed.next, nil
	}
	if l.head == nil {
		l.tail = nil
	}
}

// accept adds a new or redriven message, unless a new one overflows the backlog.
func (q *Queue) accept(t *tenant, it *item) bool {
	key := it.msg.Key
	it.latest = it.latest && key != ""
	it.msg.Attempt, it.accepted, it.due = 1, q.now, q.now
	if it.latest {
		if old := t.latest[key]; old != nil && old.serial > t.barrier {
			t.tier.superseded++
			if supersedes(it, old) {
				t.replace(old, it)
			}
			return true
		}
	}
	if limit := t.plan.MaxBacklog; limit > 0 && t.waiting() >= limit && !it.retry {
		return false
	}
	it.serial, it.lane = q.nextSerial(), inLine
	if kept := t.append(it); it.latest {
		t.markLatest(kept)
	} else if key != "" {
		t.barrier = it.serial
	}
	if t.line.len == t.fillTo {
		t.fillUntil = 0
	}
	return true
}

// supersedes reports whether a message wins over an earlier one. A redrive is
// old data, so it loses a tie.
func supersedes(later, earlier *item) bool {
	return later.msg.Stamp > earlier.msg.Stamp || later.msg.Stamp == earlier.msg.Stamp && !later.retry
}

// replace gives old's place to it. New data does not sit out old's backoff.
func (l *lanes) replace(old, it *item) {
	holdsKey := old.lane == inFront || old.lane == retrying
	if holdsKey {
		l.take(old)
	}
	old.msg, old.retry, old.due, old.crashes, old.tried = it.msg, it.retry, it.due, 0, false
	if holdsKey {
		l.putBack(old)
	}
}

func (l *lanes) markLatest(it *item) {
	if l.latest == nil {
		l.latest = map[string]*item{}
	}
	l.latest[it.msg.Key] = it
}

// take removes a waiting message from its lane.
func (l *lanes) take(it *item) {
	switch it.lane {
	case inLine:
		l.line.drop(it)
	case parked:
		behind := l.keys[it.msg.Key]
		behind.drop(it)
		l.keys[it.msg.Key] = behind
		l.parked--
	case inFront:
		l.front.remove(&it.pos)
	case retrying:
		l.retries.remove(&it.pos)
	case gone:
	}
	it.lane = gone
}

// putBack makes a message that holds its key wait.
func (l *lanes) putBack(it *item) {
	if it.retry {
		it.lane = retrying
		l.retries.set(it, &it.pos, int64(it.due), it.serial)
	} else {
		it.lane = inFront
		l.front.set(it, &it.pos, 0, it.serial)
	}
}

// rejoin makes a leased message wait again, unless it gives way to a later one.
func (t *tenant) rejoin(it *item) {
	if it.latest {
		if later := t.latest[it.msg.Key]; later != nil {
			t.tier.superseded++
			if supersedes(later, it) {
				t.end(it)
				return
			}
			t.take(later)
		}
		t.markLatest(it)
	}
	t.putBack(it)
}

// free passes a key to the next message that is parked behind it.
func (l *lanes) free(key string) {
	if key == "" {
		return
	}
	next := l.keys[key].head
	if next == nil {
		delete(l.keys, key)
		return
	}
	l.take(next)
	l.putBack(next)
}

// hold gives it its key, or parks it and reports false.
func (l *lanes) hold(it *item) bool {
	key := it.msg.Key
	if key == "" {
		return true
	}
	if l.keys == nil {
		l.keys = map[string]itemList{}
	}
	behind, held := l.keys[key]
	if held {
		it.lane = parked
		behind.push(it)
		l.parked++
	}
	l.keys[key] = behind
	return !held
}

// next takes the tenant's next message and its token, if both are there.
// Retries and first attempts take turns, so that neither starves.
func (t *tenant) next(now time.Duration, mayPark bool) *item {
	var it *item
	if t.retryTurn {
		it = t.nextRetry(now)
	}
	if it == nil {
		it = t.nextFirst(now, mayPark)
	}
	if it == nil {
		it = t.nextRetry(now)
	}
	if it == nil {
		return nil
	}
	t.retryTurn = !it.retry
	t.bucketOf(it).tokens--
	if it.latest && t.latest[it.msg.Key] == it {
		delete(t.latest, it.msg.Key)
	}
	return it
}

func (t *tenant) retryDue(now time.Duration) bool {
	return len(t.retries) > 0 && t.retries[0].item.due <= now
}

func (t *tenant) nextRetry(now time.Duration) *item {
	if !t.retryDue(now) || !t.retryBucket.has(now) {
		return nil
	}
	it := t.retries[0].item
	t.take(it)
	return it
}

// nextFirst parks the messages whose keys are held, or else stops at one.
func (t *tenant) nextFirst(now time.Duration, mayPark bool) *item {
	if !t.bucket.has(now) {
		return nil
	}
	if len(t.front) > 0 {
		it := t.front[0].item
		t.take(it)
		return it
	}
	for it := t.line.head; it != nil; it = t.line.head {
		if _, held := t.keys[it.msg.Key]; held && !mayPark {
			break
		}
		t.take(it)
		switch {
		case !t.hold(it):
		case it.retry: // a redrive has had its turn in line, and now needs a retry token
			t.putBack(it)
		default:
			return it
		}
	}
	return nil
}

func (t *tenant) bucketOf(it *item) *bucket {
	if it.retry {
		return &t.retryBucket
	}
	return &t.bucket
}

// oldest is when the oldest waiting message was accepted.
func (l *lanes) oldest() time.Duration {
	since := never
	see := func(it *item) {
		if it != nil {
			since = min(since, it.accepted)
		}
	}
	see(l.line.head)
	if len(l.front) > 0 {
		see(l.front[0].item)
	}
	for i := range l.retries {
		see(l.retries[i].item)
	}
	for _, behind := range l.keys {
		see(behind.head)
	}
	return since
}
