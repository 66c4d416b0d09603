package qos

import (
	"cmp"
	"context"
	"time"

	"github.com/fairlane/fairlane/store"
)

// refreshEvery is how often a dispatcher asks for outdated plans, which another
// process may have stored at any time.
const refreshEvery = 500 * time.Millisecond

// refreshPlans keeps the store's plans current until ctx ends. The configured
// plans and the looked-up ones each have a loop, so that a slow database does
// not hold up an Update.
func (r *run) refreshPlans(ctx context.Context, lookedUp bool) {
	var unplanned signal
	if lookedUp {
		unplanned = r.d.unplanned
	}
	trouble := troubleLog{log: r.cfg.Logger, what: "refresh plans"}
	for ctx.Err() == nil {
		s := r.cfg.Plans.current.Load()
		if err := r.refreshOnce(ctx, s, lookedUp); ctx.Err() == nil {
			trouble.note(err)
		}
		select {
		case <-time.After(refreshEvery):
		case <-s.replaced:
		case <-unplanned:
		case <-ctx.Done():
		}
	}
}

func (r *run) refreshOnce(ctx context.Context, s *snapshot, lookedUp bool) error {
	// Half the cache time leaves the other half to get round to every tenant.
	maxAge := s.cfg.LookupTTL / 2
	query := store.PlanQuery{Before: s.version, LookedUp: lookedUp}
	if lookedUp && s.cfg.Lookup != nil {
		query.Before.At = max(s.version.At, store.Stamp(time.Now().Add(-maxAge).UnixNano()))
	}
	var lookupErr error
	for {
		page, err := r.cfg.Store.Outdated(ctx, query)
		if err != nil {
			return err
		}
		// Plans are stored as they come, so that none waits for a slow lookup.
		found := make(chan refreshed, len(page.Tenants))
		go func() {
			defer close(found)
			r.cfg.Plans.resolveEach(ctx, s, page.Tenants, maxAge, func(tenant string, plan *resolved, err error) {
				found <- refreshed{store.TenantPlan{Tenant: tenant, Plan: plan.stored}, err}
			})
		}()
		for first := range found {
			plans := []store.TenantPlan{first.plan}
			lookupErr = cmp.Or(lookupErr, first.err)
			for range len(found) {
				next := <-found
				plans, lookupErr = append(plans, next.plan), cmp.Or(lookupErr, next.err)
			}
			err = cmp.Or(err, r.cfg.Store.SetPlans(ctx, plans))
		}
		if err != nil || page.Next == "" || r.cfg.Plans.current.Load() != s {
			return cmp.Or(err, lookupErr)
		}
		query.Cursor = page.Next
	}
}

// refreshed is a tenant's plan or, with err, a stand-in that the store takes
// only if it has nothing better.
type refreshed struct {
	plan store.TenantPlan
	err  error
}
