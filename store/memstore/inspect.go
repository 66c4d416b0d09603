package memstore

import (
	"context"

	"github.com/fairlane/fairlane/internal/status"
	"github.com/fairlane/fairlane/store"
)

// Tenants implements [store.Inspector].
func (q *Queue) Tenants(_ context.Context, query store.TenantQuery) (store.TenantPage, error) {
	pager, err := status.NewPager(query)
	if err != nil {
		return store.TenantPage{}, err
	}
	q.lock()
	defer q.mu.Unlock()
	for _, r := range q.tiers {
		pager.AddTier(r.name, r.superseded)
	}
	for _, t := range q.tenants {
		s := status.Tenant{
			Name: t.name, First: t.first(), Parked: t.parked, Retrying: len(t.retries), Running: t.running,
			Since: t.oldest(), Worked: status.Faded(t.worked, q.now-t.workedAt),
			Paused: t.paused, Filling: t.fillUntil > q.now, RetryDue: t.retryDue(q.now),
			Token: t.bucket.holdsAt(1) <= q.now, RetryToken: t.retryBucket.holdsAt(1) <= q.now,
		}
		if t.plan != &noPlan {
			s.Plan = t.plan
		}
		pager.Add(&s, q.now)
	}
	return pager.Page(), nil
}

// Pause implements [store.Inspector].
func (q *Queue) Pause(_ context.Context, tenant string, paused bool) error {
	q.lock()
	defer q.wakeAndUnlock()
	t := q.tenant(tenant)
	t.paused = paused
	q.place(t)
	return nil
}
