package redisstore

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/store"
)

// scanSize is how many members one read of an index asks for.
const scanSize = 1000

// Outdated implements [store.Queue]. A cursor is a shard and a member of its
// index. A shard that fails is passed over, and reported with the last page.
func (q *Queue) Outdated(ctx context.Context, query store.PlanQuery) (store.PlanPage, error) {
	var (
		page   store.PlanPage
		first  int
		after  string
		failed error
	)
	if query.Cursor != "" {
		r := reader{rest: query.Cursor}
		if first, after = r.int(2), r.rest; r.err != nil || first >= len(q.shards) {
			return page, store.ErrCursor
		}
	}
	before := "(" + string(appendPlanPlace(nil, query.LookedUp, query.Before))
	for _, s := range q.shards[first:] {
		from := "[" + string(boolByte(query.LookedUp))
		if s.index == first && after != "" {
			from = "(" + after
		}
		if err := s.outage(); err != nil {
			failed = err
			continue
		}
		members, err := q.scan(ctx, s.keys[keyPlans], from, before)
		if err != nil {
			failed = err
		}
		for _, member := range members {
			page.Tenants = append(page.Tenants, member[min(len(member), planPlaceSize):])
		}
		if len(members) > 0 {
			page.Next = string(appendUint16(nil, s.index)) + members[len(members)-1]
			return page, nil
		}
	}
	return page, failed
}

// scan returns the first members of an index between two bounds.
func (q *Queue) scan(ctx context.Context, key, from, to string) ([]string, error) {
	members, err := q.client.ZRangeArgs(ctx, redis.ZRangeArgs{Key: key, Start: from, Stop: to, ByLex: true, Count: scanSize}).Result()
	return members, explain(err)
}

// SetPlans implements [store.Queue].
func (q *Queue) SetPlans(ctx context.Context, plans []store.TenantPlan) error {
	shardOf := func(i int) int { return q.shardOf(plans[i].Tenant) }
	return q.inShards(len(plans), shardOf, func(s *shard, items []int) (refused []store.Refusal) {
		for chunk := range slices.Chunk(items, 2*scriptUnits/tenantUnits) {
			var list []byte
			for _, i := range chunk {
				list = appendText(appendText(list, plans[i].Tenant), encodePlan(&plans[i].Plan))
			}
			if _, err := q.change(ctx, s, q.scripts.setPlans, nil, list); err != nil {
				refused = refuseAll(refused, chunk, err)
			}
		}
		return refused
	})
}
