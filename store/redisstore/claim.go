package redisstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"
	"time"

	"github.com/fairlane/fairlane/store"
)

const (
	// poll is the longest that a dispatcher goes without asking. Pub/sub wakes
	// it sooner, but may drop messages.
	poll = time.Second
	// After roundTime, leases in hand do not wait for more from further shards.
	roundTime = 2 * time.Millisecond
)

// A claimID names one call of lua/claim.lua, and so its leases.
type claimID [12]byte

// A leaseID is what a store.Lease's ID holds.
type leaseID struct {
	claim    claimID
	turn, at int
	shard    int
	size     int // how many messages
	estimate time.Duration
}

const leaseIDSize = 24

// appendRef appends the part by which lua/settle.lua finds the lease.
func (l *leaseID) appendRef(b []byte) []byte {
	return appendUint16(appendUint16(append(b, l.claim[:]...), l.turn), l.at)
}

func (l *leaseID) append(b []byte) []byte {
	return appendUint32(appendUint16(appendUint16(l.appendRef(b), l.shard), l.size), int(l.estimate.Microseconds()))
}

// parseLeaseID returns size 0 for an id that is not ours.
func (q *Queue) parseLeaseID(id string) leaseID {
	if len(id) != leaseIDSize {
		return leaseID{}
	}
	var l leaseID
	r := reader{rest: id[copy(l.claim[:], id):]}
	l.turn, l.at, l.shard, l.size, l.estimate = r.int(2), r.int(2), r.int(2), r.int(2), time.Duration(r.int(4))*time.Microsecond
	if l.shard >= len(q.shards) {
		return leaseID{}
	}
	return l
}

// Claim implements [store.Queue].
func (q *Queue) Claim(ctx context.Context, req store.ClaimRequest) (store.Claim, error) {
	req.Batch, req.Slow = min(max(req.Batch, 1), 1<<15), max(req.Slow, 0)
	var (
		claim store.Claim
		err   error
	)
	round := q.balance.begin(q.shards, q.watching.Load() > 0)
	for began := time.Now(); req.Leases > 0; {
		if len(claim.Leases) > 0 && time.Since(began) > roundTime {
			claim.Next = 1
			return claim, nil
		}
		ask, ok := round.next(req)
		if !ok {
			break
		}
		answer, askErr := q.claimFrom(ctx, ask)
		round.record(ask, answer, askErr)
		if err = cmp.Or(err, askErr); len(answer.leases) == 0 {
			continue
		}
		if claim.Leases == nil {
			claim.Leases = answer.leases
		} else {
			claim.Leases = append(claim.Leases, answer.leases...)
		}
		req.Leases, req.Slow = req.Leases-len(answer.leases), req.Slow-answer.slow
		if answer.leases[len(answer.leases)-1].Deliveries[0].Crashes >= store.SuspectAfter {
			break
		}
	}
	if err = cmp.Or(err, q.outage()); len(claim.Leases) == 0 && err != nil {
		return store.Claim{}, err
	}
	claim.Next = round.wait()
	return claim, nil
}

// An ask is a request to one shard.
type ask struct {
	shard     *shard
	id        claimID
	req       store.ClaimRequest
	abandoned []byte // the ids of earlier claims whose replies never came
	portions  []byte
}

// An answer is one shard's reply.
type answer struct {
	leases   []store.Lease
	slow     int           // how many of them are slow
	estimate time.Duration // their sum
	tiers    []tierLoad
	next     time.Duration
}

func (q *Queue) claimFrom(ctx context.Context, a *ask) (answer, error) {
	copy(a.id[:], q.id[:])
	binary.BigEndian.PutUint32(a.id[8:], uint32(q.serial.Add(1)))
	request := append(make([]byte, 0, 40), a.id[:]...)
	request = appendUint32(appendUint32(appendUint32(request, a.req.Leases), a.req.Slow), a.req.Batch)
	request = appendDuration(appendDuration(request, a.req.TTL), a.req.BatchWait)
	reply, err := q.impatiently(ctx, a.shard, q.scripts.claim, a.shard.header, request, a.abandoned, a.portions).StringSlice()
	if err != nil {
		return answer{}, q.note(ctx, a.shard, err)
	}
	return decodeAnswer(a, reply[0], reply[1:])
}

// decodeAnswer reads what summarize in lua/claim.lua wrote.
func decodeAnswer(a *ask, summary string, records []string) (answer, error) {
	r := reader{rest: summary}
	now := r.time()
	ans := answer{next: min(r.time()-now, poll), tiers: make([]tierLoad, r.int(2))}
	for i := range ans.tiers {
		ans.tiers[i] = tierLoad{name: r.text(), share: float64(r.int(4)), weight: r.float(), ready: r.int(1) == 1, express: r.int(1) == 1}
	}
	if len(records) == 0 {
		return ans, r.err
	}
	deliveries := make([]store.Delivery, len(records))
	ans.leases = make([]store.Lease, 0, min(len(records), a.req.Leases))
	var ids strings.Builder
	ids.Grow(cap(ans.leases) * leaseIDSize)
	for id := (leaseID{claim: a.id, shard: a.shard.index, turn: 1, at: 1}); r.rest != ""; id.turn++ {
		tenant, tier := r.text(), r.int(2)
		id.estimate = time.Duration(r.int(4)) * time.Microsecond
		slow, to := r.int(1) == 1, r.int(2)
		for ; id.at <= to; id.at += id.size {
			last := id.at
			if a.req.Batch > 1 {
				last = r.int(2)
			}
			if r.err != nil || last < id.at || last > len(records) || tier < 1 || tier > len(ans.tiers) {
				return answer{}, errCorrupt
			}
			id.size = last - id.at + 1
			for i := id.at - 1; i < last; i++ {
				var err error
				if deliveries[i], err = decodeRecord(tenant, records[i], now); err != nil {
					return answer{}, err
				}
			}
			ids.Write(id.append(make([]byte, 0, leaseIDSize)))
			ans.leases = append(ans.leases, store.Lease{
				ID: ids.String()[ids.Len()-leaseIDSize:], Tier: ans.tiers[tier-1].name, Slow: slow,
				Deliveries: deliveries[id.at-1 : last : last],
			})
			ans.slow, ans.estimate = ans.slow+int(boolByte(slow)), ans.estimate+id.estimate
		}
	}
	return ans, r.err
}
