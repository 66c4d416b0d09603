package redisstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fairlane/fairlane/store"
)

// The kinds of update that lua/settle.lua takes.
const (
	updateAllDone = iota
	updateUnstarted
	updateResults
	updateRenew
	updateRenewAlone
)

const (
	// moveUnits is the work of moving a message, where deleting one is 1.
	moveUnits = 8
	// Neighbouring leases that took less than this are settled as one, at their
	// mean time. That spares the script most of its work.
	tinyLease = time.Millisecond
)

// An update is what is to become of one lease.
type update struct {
	id      leaseID
	kind    byte
	worked  time.Duration
	results []store.Result
}

// Renew implements [store.Queue].
func (q *Queue) Renew(ctx context.Context, renewals []store.Renewal) error {
	updates := make([]update, len(renewals))
	for i, r := range renewals {
		updates[i] = update{id: q.parseLeaseID(r.Lease), kind: updateRenew + boolByte(r.Alone), worked: r.Worked}
	}
	return q.update(ctx, callRenew, updates)
}

// Settle implements [store.Queue].
func (q *Queue) Settle(ctx context.Context, settlements []store.Settlement) error {
	updates := make([]update, len(settlements))
	for i, s := range settlements {
		u := &updates[i]
		u.id, u.worked = q.parseLeaseID(s.Lease), max(s.Worked, time.Microsecond)
		if s.Unstarted {
			u.kind, u.worked = updateUnstarted, 0
		} else if s.Results != nil {
			u.kind, u.results = updateResults, s.Results
		}
	}
	return q.update(ctx, callSettle, updates)
}

func (u *update) check() error {
	switch {
	case u.id.size == 0:
		return store.ErrLeaseLost
	case u.kind == updateResults && len(u.results) != u.id.size:
		return fmt.Errorf("redisstore: %d results for a lease of %d messages", len(u.results), u.id.size)
	}
	return nil
}

func (u *update) tiny() bool {
	return u.kind == updateAllDone && u.id.size == 1 && u.worked < tinyLease
}

func (q *Queue) update(ctx context.Context, call byte, updates []update) error {
	return q.inShards(len(updates), func(i int) int { return updates[i].id.shard }, func(s *shard, items []int) (refused []store.Refusal) {
		items = slices.DeleteFunc(items, func(i int) bool {
			err := updates[i].check()
			if err != nil {
				refused = append(refused, store.Refusal{Index: i, Err: err})
			}
			return err != nil
		})
		slices.SortFunc(items, func(i, j int) int {
			a, b := &updates[i].id, &updates[j].id
			return cmp.Or(bytes.Compare(a.claim[:], b.claim[:]), a.at-b.at, i-j)
		})
		for len(items) > 0 {
			list, n, extra := encodeUpdates(updates, items)
			reply, err := q.change(ctx, s, q.scripts.settle, nil, q.newCall(call), list)
			if err != nil {
				return refuseAll(refused, items, err)
			}
			q.balance.settled(s.index, extra)
			for _, at := range positions(reply) {
				refused = append(refused, store.Refusal{Index: items[at], Err: store.ErrLeaseLost})
			}
			items = items[n:]
		}
		return refused
	})
}

// encodeUpdates encodes the first n items, as many as fit one script. extra is
// what the leases that end have worked beyond their estimates.
func encodeUpdates(updates []update, items []int) (list []byte, n int, extra time.Duration) {
	var last leaseID
	for units := 0; n < len(items) && units < scriptUnits; {
		u := &updates[items[n]]
		worked, leases := u.worked, 1
		for ; u.tiny() && n+leases < len(items); leases++ {
			next := &updates[items[n+leases]]
			if !next.tiny() || !next.id.sameTurn(u.id) || next.id.at != u.id.at+leases {
				break
			}
			worked += next.worked
		}
		list = appendUint16(append(appendDuration(u.id.appendRef(list), worked/time.Duration(leases)), u.kind), leases)
		if u.kind == updateResults {
			list = appendResults(list, u.results)
		}
		if u.kind < updateRenew {
			extra += worked - time.Duration(leases)*u.id.estimate
		}
		if !u.id.sameTurn(last) {
			units += tenantUnits
		}
		if units += leases * u.id.size; u.kind == updateUnstarted || u.kind == updateResults {
			units += u.id.size * moveUnits
		}
		n, last = n+leases, u.id
	}
	return list, n, extra
}

func (l *leaseID) sameTurn(m leaseID) bool { return l.claim == m.claim && l.turn == m.turn }

func appendResults(list []byte, results []store.Result) []byte {
	var b []byte
	for _, r := range results {
		b = appendText(appendText(appendDuration(append(b, byte(r.Outcome)), r.Wait), r.Reason), r.Error)
	}
	return append(appendUint32(list, len(b)), b...)
}
