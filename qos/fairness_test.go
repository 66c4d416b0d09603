package qos_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

// maxMin divides capacity by weight, and gives what one does not want to the
// others. It is the independent account of what each should get.
func maxMin(capacity float64, weight, demand map[string]float64) map[string]float64 {
	got, open := map[string]float64{}, maps.Clone(weight)
	for len(open) > 0 {
		total := 0.0
		for _, w := range open {
			total += w
		}
		level, before := capacity/total, len(open)
		for name, w := range open {
			if got[name] = min(level*w, demand[name]); got[name] < level*w {
				capacity -= got[name]
				delete(open, name)
			}
		}
		if len(open) == before {
			break
		}
	}
	return got
}

// fairShares applies maxMin to the tiers, and then within each. demand is in workers.
func fairShares(t *testing.T, plans *qos.Plans, workers int, demand map[string]float64) map[string]float64 {
	t.Helper()
	shares, tierDemand, weights := map[string]float64{}, map[string]float64{}, map[string]map[string]float64{}
	for tenant, d := range demand {
		plan, err := plans.Resolve(t.Context(), tenant)
		assert.NoError(t, err)
		if weights[plan.Tier] == nil {
			weights[plan.Tier] = map[string]float64{}
		}
		shares[plan.Tier], weights[plan.Tier][tenant] = float64(plan.Share), float64(plan.Limits.Weight)
		tierDemand[plan.Tier] += d
	}
	fair := map[string]float64{}
	for tier, capacity := range maxMin(float64(workers), shares, tierDemand) {
		maps.Copy(fair, maxMin(capacity, weights[tier], demand))
	}
	return fair
}

// held is how many workers a tenant held on average between two times.
func (s *scene) held(tenant string, from, to time.Duration) float64 {
	var total time.Duration
	for _, a := range s.of(tenant) {
		total += max(min(a.end, to)-max(a.start, from), 0)
	}
	return float64(total) / float64(to-from)
}

// byTenant is a handler that takes each tenant's time, or else that of "".
func byTenant(takes map[string]time.Duration) qos.Handler {
	return func(_ context.Context, m qos.Message) error {
		d, ok := takes[m.Tenant]
		if !ok {
			d = takes[""]
		}
		time.Sleep(d)
		return nil
	}
}

var flooding = math.Inf(1)

func TestAVIPHasItsShareAgainstAnyNumberOfTrialTenants(t *testing.T) {
	for _, trials := range []int{1, 100, 10_000} {
		t.Run(fmt.Sprint(trials), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, demand := newScene(t, qos.Config{Workers: 16}), map[string]float64{"vip": flooding}
				for i := range trials {
					s.flood(fmt.Sprint(i), 2+2000/trials)
					demand[fmt.Sprint(i)] = flooding
				}
				s.flood("vip", 8000)
				s.play(4*time.Second, taking(10*time.Millisecond))
				got := s.held("vip", 0, 4*time.Second) / 16
				t.Logf("the VIP has %.1f%%", 100*got)
				assert.InDelta(t, fairShares(t, s.plans, 16, demand)["vip"]/16, got, 0.03)
			})
		})
	}
}

func TestWorkerTimeIsSharedNotMessages(t *testing.T) {
	for _, workers := range []int{1, 4, 16} {
		t.Run(fmt.Sprint(workers), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const span = 4 * time.Second
				s := newScene(t, qos.Config{Workers: workers})
				s.flood("fast", 3000*workers)
				s.flood("slow", 1000)
				s.play(span, byTenant(map[string]time.Duration{"fast": time.Millisecond, "slow": 100 * time.Millisecond}))
				for tenant, want := range fairShares(t, s.plans, workers, map[string]float64{"fast": flooding, "slow": flooding}) {
					got := s.held(tenant, 0, span) / float64(workers)
					t.Logf("%s has %.1f%%", tenant, 100*got)
					assert.InDelta(t, want/float64(workers), got, 0.03, tenant)
				}
			})
		})
	}
}

func TestWhatOneLeavesUnusedGoesToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := twoTiers(qos.Limits{})
		cfg.Tenants = map[string]qos.Tenant{
			"throttled": {Tier: "vip", Limits: qos.Limits{Rate: qos.PerSecond(100).Burst(5)}},
			"vip":       {Tier: "vip", Limits: qos.Limits{MaxInFlight: 4}},
			"heavy":     {Limits: qos.Limits{Weight: 3}},
		}
		s := newScene(t, qos.Config{Workers: 16, Plans: newPlans(t, cfg)})
		demand := map[string]float64{"throttled": 100 * 0.02, "vip": 4, "heavy": flooding, "light": flooding}
		for tenant := range demand {
			s.flood(tenant, 5000)
		}
		s.play(8*time.Second, byTenant(map[string]time.Duration{"light": 7 * time.Millisecond, "": 20 * time.Millisecond}))
		for tenant, want := range fairShares(t, s.plans, 16, demand) {
			assert.InEpsilon(t, want, s.held(tenant, time.Second, 8*time.Second), 0.03, tenant)
		}
	})
}

// quietWait plays a tenant at 20 messages a second beside slow flooders, and
// returns its 99th percentile wait after a warm-up.
func quietWait(t *testing.T, flooders, headroom int) (p99 time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 16, Headroom: headroom})
		for i := range flooders {
			s.flood(fmt.Sprint(i), 1000)
		}
		stop := s.start(byTenant(map[string]time.Duration{"quiet": 5 * time.Millisecond, "": 500 * time.Millisecond}))
		for range 400 {
			time.Sleep(50 * time.Millisecond)
			s.flood("quiet", 1)
		}
		time.Sleep(time.Second)
		stop()
		var waits []time.Duration
		for _, a := range s.of("quiet")[80:400] {
			waits = append(waits, a.Waited)
		}
		slices.Sort(waits)
		p99 = waits[len(waits)*99/100]
	})
	return p99
}

func TestHeadroomKeepsAQuietTenantPrompt(t *testing.T) {
	for _, flooders := range []int{1, 50} {
		with, without := quietWait(t, flooders, 0), quietWait(t, flooders, qos.NoLimit)
		t.Logf("beside %d: p99 %v, and %v without headroom", flooders, with, without)
		assert.LessOrEqual(t, with, 50*time.Millisecond)
		assert.Greater(t, without, 100*time.Millisecond)
	}
}

func TestHeadroomDoesNotGoToACrowdOfSlowTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 16})
		for i := range 100 {
			s.flood(fmt.Sprint(i), 50)
		}
		s.flood("vip", 5000)
		s.play(time.Minute, taking(500*time.Millisecond))
		assert.InDelta(t, 0.9*14, s.held("vip", 0, time.Minute), 0.3)
		assert.InDelta(t, 14, s.held("", 0, time.Minute), 0.01)
	})
}

func TestOneTenantAloneKeepsAllWorkersBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 16})
		s.flood("a", 4000)
		s.play(2*time.Second, taking(10*time.Millisecond))
		busy := s.held("a", 0, 2*time.Second) / 16
		t.Logf("%.1f%% busy", 100*busy)
		assert.GreaterOrEqual(t, busy, 0.95)
	})
}

func TestTimeInTheSinkIsCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 16, Sink: retry.SinkFunc(func(context.Context, retry.Final) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		})})
		s.flood("failing", 5000)
		s.flood("vip", 5000)
		s.play(2*time.Second, func(_ context.Context, m qos.Message) error {
			if m.Tenant == "failing" {
				return retry.Permanent(errBroken)
			}
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		assert.InDelta(t, 0.9, s.held("vip", 0, 2*time.Second)/16, 0.03)
	})
}

func TestSuspectsPayForAllTheWorkersThatTheyHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 16})
		s.flood("suspects", 500)
		for range store.SuspectAfter {
			_, err := s.queue.Claim(t.Context(), store.ClaimRequest{Leases: 1, Slow: 1, Batch: 500, TTL: time.Second})
			assert.NoError(t, err)
			time.Sleep(time.Second)
		}
		s.flood("healthy", 5000)
		s.play(10*time.Second, taking(40*time.Millisecond))
		assert.Greater(t, s.held("healthy", 2*time.Second, 12*time.Second)/16, 0.45)
	})
}
