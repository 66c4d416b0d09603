package memstore

import (
	"context"
	"math"

	"github.com/fairlane/fairlane/store"
)

var (
	// noPlan stands for the plan of a tenant that has none, and is older than any.
	noPlan        = store.Plan{LookedUp: true, Version: store.Version{Revision: math.MinInt64, At: math.MinInt64}}
	newestVersion = store.Version{Revision: math.MaxInt64, At: math.MaxInt64}
)

// adopt gives the tenant a plan unless its own is as new. The caller must place it.
func (q *Queue) adopt(t *tenant, plan *store.Plan) {
	if plan != nil && t.plan.Version.Before(plan.Version) {
		t.plan, t.fillUntil = q.intern(plan), 0
		t.bucket.setRate(q.now, plan.Rate)
		t.retryBucket.setRate(q.now, plan.RetryRate)
		r := q.tier(plan.Tier)
		if r.version.Before(plan.Version) { // a plan can be new to its tenant, yet old
			r.share, r.version = plan.Share, plan.Version
		}
		if r != t.tier {
			t.tier.ready.remove(&t.readyPos)
			t.tier.express.remove(&t.expressPos)
			t.tier, t.tag = r, r.clock // tags of different tiers do not compare
		}
	}
	q.noteVersion(t.plan)
}

// intern returns a copy of plan, shared with the last tenant if it had the same.
func (q *Queue) intern(plan *store.Plan) *store.Plan {
	if q.lastPlan == nil || *q.lastPlan != *plan {
		q.lastPlan = new(*plan)
	}
	return q.lastPlan
}

func (q *Queue) oldestVersion(lookedUp bool) *store.Version {
	if lookedUp {
		return &q.oldestLookedUp
	}
	return &q.oldestConfigured
}

func (q *Queue) noteVersion(plan *store.Plan) {
	if oldest := q.oldestVersion(plan.LookedUp); plan.Version.Before(*oldest) {
		*oldest = plan.Version
	}
}

// Outdated implements [store.Queue]. Its answer is always one page.
func (q *Queue) Outdated(_ context.Context, query store.PlanQuery) (store.PlanPage, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var page store.PlanPage
	oldest := q.oldestVersion(query.LookedUp)
	if !oldest.Before(query.Before) {
		return page, nil
	}
	*oldest = newestVersion
	for _, t := range q.tenants {
		if t.plan.LookedUp != query.LookedUp || t.waiting()+t.running == 0 {
			continue
		}
		q.noteVersion(t.plan)
		if t.plan.Version.Before(query.Before) {
			page.Tenants = append(page.Tenants, t.name)
		}
	}
	return page, nil
}

// SetPlans implements [store.Queue].
func (q *Queue) SetPlans(_ context.Context, plans []store.TenantPlan) error {
	q.lock()
	defer q.wakeAndUnlock()
	for i := range plans {
		if t := q.tenants[plans[i].Tenant]; t != nil {
			q.adopt(t, &plans[i].Plan)
			q.place(t)
		}
	}
	return nil
}
