package storetest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

// work plays one worker for n leases, whose times it makes up, and returns each
// tenant's part of the total.
func (r *rig) work(n int, takes func(tenant string) time.Duration) map[string]float64 {
	r.Helper()
	parts, total := map[string]float64{}, 0.0
	for range n {
		lease := r.await(everything, 1)[0]
		worked := takes(first(lease).Tenant)
		r.finish(worked, lease)
		parts[first(lease).Tenant] += worked.Seconds()
		total += worked.Seconds()
	}
	for tenant := range parts {
		parts[tenant] /= total
	}
	return parts
}

func always(d time.Duration) func(string) time.Duration {
	return func(string) time.Duration { return d }
}

var fairCases = []queueCase{
	{"a tier has its share however many tenants the others have", func(r *rig) {
		r.plan("vip", func(p *store.Plan) { p.Tier, p.Share = "vip", 9 })
		r.fill("vip", 600)
		for i := range 100 {
			r.fill(fmt.Sprint("trial", i), 3)
		}
		assert.InDelta(r, 0.9, r.work(500, always(10*time.Millisecond))["vip"], 0.03)
	}},
	{"tenants divide a tier by weight", func(r *rig) {
		r.plan("heavy", func(p *store.Plan) { p.Weight = 3 })
		r.fill("heavy", 200)
		r.fill("light", 200)
		assert.InDelta(r, 0.75, r.work(200, always(10*time.Millisecond))["heavy"], 0.03)
	}},
	{"what is shared is time, not messages", func(r *rig) {
		r.fill("slow", 100)
		r.fill("fast", 500)
		parts := r.work(420, func(tenant string) time.Duration {
			return map[string]time.Duration{"slow": 40 * time.Millisecond, "fast": 2 * time.Millisecond}[tenant]
		})
		assert.InDelta(r, 0.5, parts["slow"], 0.03)
	}},
	{"idle time earns no credit", func(r *rig) {
		r.put("late", "", "1")
		r.fill("early", 200)
		r.work(100, always(10*time.Millisecond))
		r.fill("late", 100)
		assert.InDelta(r, 0.5, r.work(40, always(10*time.Millisecond))["late"], 0.1)
	}},
	{"past Slow, only quick or quiet tenants start, in turn", func(r *rig) {
		for tenant, takes := range map[string]time.Duration{"quick1": time.Millisecond, "quick2": time.Millisecond, "slow": time.Second, "quiet": time.Second} {
			r.put(tenant, "", "first")
			lease := r.expect("first")[0]
			assert.True(r, lease.Slow, "a new tenant is not known to be quick")
			r.finish(takes, lease)
		}
		for _, tenant := range []string{"slow", "new", "quick1", "quick2"} {
			r.fill(tenant, 50)
		}
		r.fill("quiet", 1)
		started := map[string]int{}
		for range 31 {
			leases := r.claim(store.ClaimRequest{Leases: 1, TTL: long})
			require.Len(r, leases, 1)
			assert.False(r, leases[0].Slow)
			started[first(leases[0]).Tenant]++
			r.finish(time.Millisecond, leases...)
		}
		assert.Equal(r, 1, started["quiet"])
		assert.Equal(r, 30, started["quick1"]+started["quick2"])
		assert.InDelta(r, 15, started["quick1"], 8)
	}},
	{"Slow caps the leases that are marked so", func(r *rig) {
		r.fill("a", 10)
		r.fill("b", 10)
		assert.Len(r, r.claim(store.ClaimRequest{Leases: 10, Slow: 3, TTL: long}), 3)
	}},
	{"a tenant is slow as soon as a running message is", func(r *rig) {
		r.fill("a", 10)
		r.finish(time.Millisecond, r.await(everything, 1)...)
		running := r.await(everything, 1)[0]
		assert.False(r, running.Slow)
		require.NoError(r, r.q.Renew(r.Context(), []store.Renewal{{Lease: running.ID, Worked: time.Second}}))
		assert.Empty(r, r.claim(store.ClaimRequest{Leases: 1, TTL: long}))
	}},
}

// localCases hold exactly only between tenants that are scheduled together.
var localCases = []queueCase{
	{"emptying a queue sheds no debt", func(r *rig) {
		r.put("debtor", "", "1")
		lease := r.expect("1")[0]
		r.fill("other", 100)
		r.finish(500*time.Millisecond, lease)
		r.fill("debtor", 100)
		assert.Equal(r, map[string]float64{"other": 1}, r.work(45, always(10*time.Millisecond)))
		assert.Positive(r, r.work(10, always(10*time.Millisecond))["debtor"])
	}},
	{"an overrun is charged while it runs, and only once", func(r *rig) {
		r.fill("long", 100)
		running := r.await(everything, 1)[0]
		r.fill("other", 200)
		for range 2 {
			require.NoError(r, r.q.Renew(r.Context(), []store.Renewal{{Lease: running.ID, Worked: 500 * time.Millisecond}}))
		}
		assert.Zero(r, r.work(45, always(10*time.Millisecond))["long"])
		r.finish(500*time.Millisecond, running)
		assert.Positive(r, r.work(10, always(10*time.Millisecond))["long"])
	}},
	{"an estimate that proves too high holds nobody back", func(r *rig) {
		r.fill("fresh", 200)
		leases := r.await(everything, 100) // ten seconds, at the first estimate
		r.fill("newcomer", 100)
		r.finish(time.Microsecond, leases...)
		assert.InDelta(r, 0.5, r.work(20, always(time.Millisecond))["newcomer"], 0.11)
	}},
	{"an old plan does not bring back its tier's old share", func(r *rig) {
		r.plan("old", func(p *store.Plan) { p.Tier = "vip" })
		r.plan("vip", func(p *store.Plan) { p.Tier, p.Share = "vip", 9 })
		r.fill("vip", 200)
		r.fill("old", 1)
		r.fill("basic", 200)
		assert.InDelta(r, 0.9, r.work(200, always(10*time.Millisecond))["vip"], 0.03)
	}},
	{"the largest weights still take turns", func(r *rig) {
		for _, tenant := range []string{"a", "b"} {
			r.plan(tenant, func(p *store.Plan) { p.Weight = 1_000_000 })
			r.fill(tenant, 100)
		}
		assert.InDelta(r, 0.5, r.work(100, always(300*time.Microsecond))["a"], 0.1)
	}},
	{"a tier's debt is capped", func(r *rig) {
		r.plan("debtor", func(p *store.Plan) { p.Tier = "other" })
		r.fill("debtor", 100)
		lease := r.await(everything, 1)[0]
		r.fill("basic", 100)
		r.finish(time.Hour, lease)
		assert.Zero(r, r.work(28, always(time.Second))["debtor"])
		assert.Positive(r, r.work(6, always(time.Second))["debtor"])
	}},
	{"shares stay exact after centuries of worker time", func(r *rig) {
		r.fill("a", 300)
		r.work(100, always(50*365*24*time.Hour))
		r.replan("a", func(p *store.Plan) { p.Weight = 3 })
		r.work(1, always(10*time.Microsecond))
		r.fill("b", 200)
		assert.InDelta(r, 0.75, r.work(200, always(10*time.Microsecond))["a"], 0.05)
	}},
}
