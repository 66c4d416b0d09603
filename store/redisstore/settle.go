package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/fairlane/fairlane/store"
)

// The kinds of entry that lua/settle.lua takes.
const (
	entryAllDone = iota
	entryUnstarted
	entryResults
	entryRenew
	entryRenewAlone
)

// moveUnits is the work of moving a message, where deleting one is 1.
const moveUnits = 8

// Renew implements [store.Queue].
func (q *Queue) Renew(ctx context.Context, renewals []store.Renewal) error {
	return q.updateLeases(ctx, callRenew, len(renewals),
		func(i int) string { return renewals[i].Lease },
		func(e *leaseEntries, i int, _ leaseID) error {
			e.list = append(appendDuration(e.list, renewals[i].Worked), entryRenew+boolByte(renewals[i].Alone))
			e.units++
			return nil
		})
}

// Settle implements [store.Queue].
func (q *Queue) Settle(ctx context.Context, settlements []store.Settlement) error {
	return q.updateLeases(ctx, callSettle, len(settlements),
		func(i int) string { return settlements[i].Lease },
		func(e *leaseEntries, i int, id leaseID) error { return e.settle(&settlements[i], id) })
}

// leaseEntries is the input of one call of lua/settle.lua.
type leaseEntries struct {
	list  []byte
	items []int
	units int
	extra time.Duration // worked beyond the estimates
}

func (e *leaseEntries) settle(s *store.Settlement, id leaseID) error {
	worked := max(s.Worked, time.Microsecond)
	switch {
	case s.Unstarted:
		worked = 0
		e.list, e.units = append(appendDuration(e.list, 0), entryUnstarted), e.units+id.size*moveUnits
	case s.Results == nil:
		e.list, e.units = append(appendDuration(e.list, worked), entryAllDone), e.units+id.size
	case len(s.Results) != id.size:
		return fmt.Errorf("redisstore: %d results for a lease of %d messages", len(s.Results), id.size)
	default:
		var results []byte
		for _, r := range s.Results {
			results = appendText(appendText(appendDuration(append(results, byte(r.Outcome)), r.Wait), r.Reason), r.Error)
		}
		e.list = append(appendUint32(append(appendDuration(e.list, worked), entryResults), len(results)), results...)
		e.units += id.size * moveUnits
	}
	e.extra += worked - id.estimate
	return nil
}

// updateLeases sends n leases' entries to their shards. add appends what
// follows a lease's reference.
func (q *Queue) updateLeases(ctx context.Context, kind byte, n int, lease func(i int) string,
	add func(e *leaseEntries, i int, id leaseID) error,
) error {
	shardOf := func(i int) int { return q.parseLeaseID(lease(i)).shard }
	return q.inShards(n, shardOf, func(s *shard, items []int) (refused []store.Refusal) {
		for len(items) > 0 {
			size := min(len(items), scriptUnits)
			e := leaseEntries{list: make([]byte, 0, size*(leaseRefSize+9)), items: make([]int, 0, size)}
			turns := map[string]bool{} // each may be another tenant to load
			for ; len(items) > 0 && e.units+len(turns)*tenantUnits < scriptUnits; items = items[1:] {
				i, before := items[0], len(e.list)
				ref, err := lease(i), store.ErrLeaseLost
				if id := q.parseLeaseID(ref); id.size > 0 {
					e.list = append(e.list, ref[:leaseRefSize]...)
					err = add(&e, i, id)
				}
				if err != nil {
					e.list, refused = e.list[:before], append(refused, store.Refusal{Index: i, Err: err})
					continue
				}
				e.items, turns[ref[:leaseRefSize-2]] = append(e.items, i), true
			}
			reply, err := q.change(ctx, s, q.scripts.settle, nil, q.newCall(kind), e.list)
			if err != nil {
				return refuseAll(refuseAll(refused, e.items, err), items, err)
			}
			q.balance.settled(s.index, e.extra)
			for _, at := range positions(reply) {
				refused = append(refused, store.Refusal{Index: e.items[at], Err: store.ErrLeaseLost})
			}
		}
		return refused
	})
}
