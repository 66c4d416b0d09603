package redisstore

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/fairlane/fairlane/store"
)

// One script takes about this much work, which keeps it to a few milliseconds.
// A message is one unit, and one more for each unitBytes.
const (
	scriptUnits = 1536
	tenantUnits = 10
	unitBytes   = 2048
)

// Enqueue implements [store.Queue]. Concurrent calls are merged: whatever
// arrives during one round trip shares the next.
func (q *Queue) Enqueue(ctx context.Context, entries []store.Entry) error {
	for i := range entries {
		if m := &entries[i].Message; max(len(m.Tenant), len(m.Kind), len(m.Key)) > maxText {
			return fmt.Errorf("redisstore: message %d has a tenant, kind or key of over %d bytes", i, maxText)
		}
	}
	shardOf := func(i int) int { return q.shardOf(entries[i].Message.Tenant) }
	return q.inShards(len(entries), shardOf, func(s *shard, items []int) (refused []store.Refusal) {
		for len(items) > 0 {
			p := newParcel(entries, items)
			full, err := q.send(ctx, s, p)
			if err != nil { // to go on would put later messages before these
				return refuseAll(refused, items, err)
			}
			for _, i := range full {
				refused = append(refused, store.Refusal{Index: items[i], Err: store.ErrBacklogFull})
			}
			items = items[len(p.contents):]
		}
		return refused
	})
}

// A parcel is messages of one caller, encoded for lua/enqueue.lua.
type parcel struct {
	runs     []byte
	contents [][]byte
	units    int

	done chan struct{} // closed once full and err are set
	full []int
	err  error
}

// newParcel encodes as many of the items as fit one script.
func newParcel(entries []store.Entry, items []int) *parcel {
	p := &parcel{done: make(chan struct{})}
	var (
		size  int
		last  *store.Entry
		plan  string
		flags []byte // of the run that last is in
	)
	endRun := func() {
		p.runs = append(appendUint16(appendText(appendText(p.runs, last.Message.Tenant), plan), len(flags)), flags...)
		flags = flags[:0]
	}
	n := 0
	for ; n < len(items) && p.units < scriptUnits; n++ {
		e := &entries[items[n]]
		if last == nil || e.Plan != last.Plan || e.Message.Tenant != last.Message.Tenant {
			if last != nil {
				endRun()
			}
			if last == nil || e.Plan != last.Plan {
				plan = encodePlan(e.Plan)
			}
			p.units += tenantUnits
		}
		bytes := contentSize(&e.Message)
		last, flags, size = e, append(flags, entryFlags(e)), size+bytes
		p.units += 1 + bytes/unitBytes + 4*int(boolByte(e.LatestWins))
	}
	endRun()
	buffer := make([]byte, 0, size)
	p.contents = make([][]byte, n)
	for i := range p.contents {
		from := len(buffer)
		buffer = appendContent(buffer, &entries[items[i]].Message)
		p.contents[i] = buffer[from:]
	}
	return p
}

// A merger lines up a shard's parcels. There is no goroutine to send them: the
// callers take turns, and each sends all that are waiting.
type merger struct {
	sending chan struct{} // holds a token during a call
	mu      sync.Mutex
	waiting []*parcel
}

// take removes and returns as many waiting parcels as fit one script.
func (m *merger) take() []*parcel {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := 0
	for units := 0; n < len(m.waiting) && (n == 0 || units+m.waiting[n].units <= scriptUnits); n++ {
		units += m.waiting[n].units
	}
	taken := slices.Clone(m.waiting[:n])
	m.waiting = slices.Delete(m.waiting, 0, n)
	return taken
}

// send returns the positions in p of the messages that met a full backlog.
func (q *Queue) send(ctx context.Context, s *shard, p *parcel) ([]int, error) {
	m := &s.merger
	m.mu.Lock()
	m.waiting = append(m.waiting, p)
	m.mu.Unlock()
	for {
		select {
		case <-p.done:
			return p.full, p.err
		case m.sending <- struct{}{}:
			select {
			case <-p.done:
			default:
				q.sendMerged(ctx, s, p, m.take())
			}
			<-m.sending
		case <-ctx.Done():
			m.mu.Lock()
			m.waiting = slices.DeleteFunc(m.waiting, func(w *parcel) bool { return w == p })
			m.mu.Unlock()
			return nil, explain(ctx.Err())
		}
	}
}

func (q *Queue) sendMerged(ctx context.Context, s *shard, own *parcel, parcels []*parcel) {
	if len(parcels) > 1 || parcels[0] != own {
		ctx = context.WithoutCancel(ctx) // one caller's deadline must not fail the others
	}
	args, runs := make([]any, 3, 3+len(parcels)*len(parcels[0].contents)), []byte(nil)
	for _, p := range parcels {
		runs = append(runs, p.runs...)
		for _, content := range p.contents {
			args = append(args, content)
		}
	}
	args[1], args[2] = q.newCall(callEnqueue), runs
	reply, err := q.change(ctx, s, q.scripts.enqueue, args...)
	full, from := positions(reply), 0
	for _, p := range parcels {
		for ; len(full) > 0 && full[0] < from+len(p.contents); full = full[1:] {
			p.full = append(p.full, full[0]-from)
		}
		p.err, from = err, from+len(p.contents)
		close(p.done)
	}
}

// positions reads a script's list of the items that it refused.
func positions(reply string) (list []int) {
	for r := (reader{rest: reply}); r.rest != ""; {
		list = append(list, r.int(2))
	}
	return list
}
