package qos_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
)

// A database answers every lookup alike.
type database struct {
	mu     sync.Mutex
	tenant qos.Tenant
	err    error
	delay  time.Duration
	calls  int
}

func (db *database) set(tenant qos.Tenant, err error, delay time.Duration) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.tenant, db.err, db.delay = tenant, err, delay
}

func (db *database) config(trial qos.Limits) qos.PlanConfig {
	cfg := twoTiers(trial)
	cfg.Lookup = func(ctx context.Context, _ string) (qos.Tenant, error) {
		db.mu.Lock()
		tenant, err, delay := db.tenant, db.err, db.delay
		db.calls++
		db.mu.Unlock()
		select {
		case <-time.After(delay):
			return tenant, err
		case <-ctx.Done():
			return qos.Tenant{}, ctx.Err()
		}
	}
	return cfg
}

var (
	vip    = qos.Tenant{Tier: "vip"}
	closed = qos.Limits{Rate: qos.PerSecond(0)}
)

func TestLookupIsSharedAndCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{tenant: vip, delay: time.Second}
		plans := newPlans(t, db.config(qos.Limits{}))
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.Equal(t, "vip", plans.Tier(t.Context(), "a")) })
		}
		wg.Wait()
		db.set(qos.Tenant{}, nil, 0)
		time.Sleep(58 * time.Second)
		assert.Equal(t, "vip", plans.Tier(t.Context(), "a"))
		assert.Equal(t, 1, db.calls)
		time.Sleep(time.Second)
		assert.Equal(t, "trial", plans.Tier(t.Context(), "a"))

		db.set(vip, nil, 0)
		require.NoError(t, plans.Update(db.config(qos.Limits{})))
		assert.Equal(t, "vip", plans.Tier(t.Context(), "a"), "an Update asks again")
	})
}

func TestTheLastGoodPlanHoldsWhenLookupFails(t *testing.T) {
	for name, spoil := range map[string]func(*database){
		"down":         func(db *database) { db.set(qos.Tenant{}, errBroken, 0) },
		"hung":         func(db *database) { db.set(qos.Tenant{}, nil, time.Hour) },
		"unknown tier": func(db *database) { db.set(qos.Tenant{Tier: "gold"}, nil, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := &database{tenant: vip}
				plans := newPlans(t, db.config(qos.Limits{}))
				plans.Tier(t.Context(), "a")
				spoil(db)
				time.Sleep(24 * time.Hour)
				_, err := plans.Resolve(t.Context(), "new")
				assert.ErrorContains(t, err, `look up tenant "new"`)
				for range 100 {
					plan, err := plans.Resolve(t.Context(), "a")
					require.NoError(t, err)
					assert.Equal(t, "vip", plan.Tier)
				}
				assert.Equal(t, 3, db.calls, "a failure is not repeated at once")
			})
		})
	}
}

func TestASlowLookupHoldsUpNoOtherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{tenant: vip}
		plans := newPlans(t, db.config(qos.Limits{}))
		limiter := qos.NewLimiter(plans)
		for i := range 1000 {
			plans.Tier(t.Context(), fmt.Sprint(i))
		}
		db.set(vip, nil, 2*time.Second)
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { limiter.Allow(t.Context(), "slow") })
		synctest.Wait()
		began := time.Now()
		for i := range 1000 {
			limiter.Allow(t.Context(), fmt.Sprint(i))
		}
		assert.Zero(t, time.Since(began))
	})
}

func TestEnqueueLeavesASlowLookupToRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{tenant: qos.Tenant{Limits: qos.Limits{Rate: qos.Per(1, time.Hour)}}, delay: 2 * time.Second}
		s := newScene(t, qos.Config{Plans: newPlans(t, db.config(qos.Limits{}))})
		defer s.start(taking(0))()
		for _, tenant := range []string{"a", "b", "c", "vip"} {
			s.flood(tenant, 5)
		}
		assert.Equal(t, 290*time.Millisecond, time.Since(s.began), "it waits once, and then hardly")
		time.Sleep(time.Second)
		assert.Len(t, s.of(""), 5, "only the VIP, whose plan is known")
		time.Sleep(10 * time.Second)
		assert.Len(t, s.of(""), 8, "each at its own rate, not the default tier's")
	})
}

func TestATenantThatCannotBeLookedUpRunsOnTheDefaultTierAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{err: errBroken}
		s := newScene(t, qos.Config{Plans: newPlans(t, db.config(qos.Limits{Rate: qos.Per(1, time.Hour), MaxBacklog: 2}))})
		defer s.start(taking(0))()
		s.flood("a", 10)
		time.Sleep(time.Minute)
		assert.Len(t, s.of("a"), 1)
		db.set(vip, nil, 0)
		time.Sleep(6 * time.Second)
		assert.Len(t, s.of("a"), 10)
	})
}

func TestAChangeBehindLookupReachesABacklogWithinTheCacheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{}
		s := newScene(t, qos.Config{Plans: newPlans(t, db.config(closed))})
		defer s.start(taking(0))()
		s.flood("a", 10)
		time.Sleep(10 * time.Minute)
		assert.Empty(t, s.of("a"))
		db.set(vip, nil, 0)
		time.Sleep(time.Minute)
		assert.Len(t, s.of("a"), 10)
		db.set(vip, nil, 0)
		assert.Less(t, db.calls, 25)
	})
}

func TestANewTenantDoesNotWaitBehindOthersSlowLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{delay: time.Hour}
		s := newScene(t, qos.Config{Plans: newPlans(t, db.config(qos.Limits{}))})
		defer s.start(taking(0))()
		for i := range 100 {
			s.flood(fmt.Sprint("slow", i), 1)
		}
		db.set(vip, nil, 5*time.Millisecond)
		s.flood("new", 1)
		synctest.Wait()
		assert.Len(t, s.of("new"), 1)
	})
}
