package redisstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/internal/status"
	"github.com/fairlane/fairlane/store"
)

// A stored final id is a time, a serial and a shard, so ids sort by time over
// all shards. Callers see it in hex.
const finalIDSize = 8 + 6 + 2

// finalsAtOnce is how many final failures one call reads or moves. Each may
// have a large body.
const finalsAtOnce = 32

// parseFinalID returns the stored form of id and its shard, or "" and 0.
func (q *Queue) parseFinalID(id string) (string, int) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != finalIDSize || finalShard(string(raw)) >= len(q.shards) {
		return "", 0
	}
	return string(raw), finalShard(string(raw))
}

func finalShard(id string) int { return int(binary.BigEndian.Uint16([]byte(id[finalIDSize-2:]))) }

func finalTime(id string) time.Time {
	return time.UnixMicro(int64(binary.BigEndian.Uint64([]byte(id[:8]))))
}

// matching calls yield with the ids of a shard's final failures that match and
// come after the id after, until it returns false. The index holds all that a
// filter looks at, so no body is read.
func (q *Queue) matching(ctx context.Context, s *shard, filter store.FinalFilter, after string, yield func(id string) bool) error {
	bound := func(us int64) string { return string(binary.BigEndian.AppendUint64(nil, uint64(max(us, 0)))) }
	from, to := "["+max(bound(filter.Since.UnixMicro()), after), "+"
	if !filter.Before.IsZero() {
		to = "(" + bound(filter.Before.UnixMicro()+1)
	}
	for {
		members, err := q.scan(ctx, s.keys[keyFailed], from, to)
		if err != nil {
			return err
		}
		for _, member := range members {
			r := reader{rest: member}
			id, tenant, reason := r.take(finalIDSize), r.text(), r.text()
			if r.err != nil {
				return r.err
			}
			f := store.Final{Message: store.Message{Tenant: tenant, Kind: r.rest}, Reason: reason, Time: finalTime(id)}
			if id != after && filter.Match(f) && !yield(id) {
				return nil
			}
		}
		if len(members) < scanSize {
			return nil
		}
		from = "(" + members[len(members)-1]
	}
}

// List implements [store.Finals].
func (q *Queue) List(ctx context.Context, query store.FinalQuery) (store.FinalPage, error) {
	var page store.FinalPage
	after, _ := q.parseFinalID(query.Cursor)
	if after == "" && query.Cursor != "" {
		return page, store.ErrCursor
	}
	limit := status.PageSize(query.Limit)
	var ids []string
	for _, s := range q.shards {
		before := len(ids)
		err := q.matching(ctx, s, query.Filter, after, func(id string) bool {
			ids = append(ids, id)
			return len(ids)-before <= limit
		})
		if err != nil {
			return page, err
		}
	}
	if slices.Sort(ids); len(ids) > limit {
		ids, page.Next = ids[:limit], hex.EncodeToString([]byte(ids[limit-1]))
	}
	for chunk := range slices.Chunk(ids, finalsAtOnce) {
		finals, err := q.readFinals(ctx, chunk)
		if err != nil {
			return store.FinalPage{}, err
		}
		page.Finals = append(page.Finals, finals...)
	}
	return page, nil
}

// readFinals leaves out those that are not there.
func (q *Queue) readFinals(ctx context.Context, ids []string) ([]store.Final, error) {
	pipe, reads := q.client.Pipeline(), make([]*redis.StringCmd, len(ids))
	for i, id := range ids {
		reads[i] = pipe.HGet(ctx, q.shards[finalShard(id)].keys[keyFinals], id)
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, explain(err)
	}
	var finals []store.Final
	for i, read := range reads {
		if errors.Is(read.Err(), redis.Nil) {
			continue
		}
		f, err := decodeFinal(ids[i], read.Val())
		if err = cmp.Or(explain(read.Err()), err); err != nil {
			return nil, err
		}
		finals = append(finals, f)
	}
	return finals, nil
}

func decodeFinal(id, value string) (store.Final, error) {
	r := reader{rest: value}
	tenant := r.text()
	f := store.Final{ID: hex.EncodeToString([]byte(id)), Time: finalTime(id), Reason: r.text(), Error: r.text()}
	plan, planErr := decodePlan(r.text())
	d, err := decodeRecord(tenant, r.rest, 0)
	f.Tier, f.Message = plan.Tier, d.Message
	return f, cmp.Or(r.err, planErr, err)
}

// Count implements [store.Finals].
func (q *Queue) Count(ctx context.Context, filter store.FinalFilter) (int, error) {
	n := 0
	for _, s := range q.shards {
		if err := q.matching(ctx, s, filter, "", func(string) bool { n++; return true }); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// Get implements [store.Finals].
func (q *Queue) Get(ctx context.Context, id string) (store.Final, error) {
	raw, _ := q.parseFinalID(id)
	if raw == "" {
		return store.Final{}, store.ErrNotFound
	}
	finals, err := q.readFinals(ctx, []string{raw})
	if len(finals) == 0 {
		return store.Final{}, cmp.Or(err, store.ErrNotFound)
	}
	return finals[0], nil
}

// Redrive implements [store.Finals].
func (q *Queue) Redrive(ctx context.Context, ids ...string) (int, error) {
	return q.removeFinals(ctx, ids, true)
}

// Discard implements [store.Finals].
func (q *Queue) Discard(ctx context.Context, ids ...string) (int, error) {
	return q.removeFinals(ctx, ids, false)
}

func (q *Queue) removeFinals(ctx context.Context, ids []string, redrive bool) (int, error) {
	raw := make([]string, len(ids))
	shardOf := func(i int) (s int) {
		raw[i], s = q.parseFinalID(ids[i])
		return s
	}
	var found atomic.Int64
	err := q.inShards(len(ids), shardOf, func(s *shard, items []int) []store.Refusal {
		for ; len(items) > 0; items = items[min(len(items), finalsAtOnce):] {
			args := []any{nil, q.newCall(callRedrive), redrive}
			for _, i := range items[:min(len(items), finalsAtOnce)] {
				args = append(args, raw[i])
			}
			reply, err := q.change(ctx, s, q.scripts.redrive, args...)
			if err != nil {
				return refuseAll(nil, items, err)
			}
			found.Add(int64((&reader{rest: reply}).int(2)))
		}
		return nil
	})
	return int(found.Load()), err
}
