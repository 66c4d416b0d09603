package qos_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store/memstore"
)

// A regime is the rates in force from a time on, for first attempts and retries.
type regime struct {
	from        time.Duration
	rate, burst [2]float64
}

func drawRegime(t *rapid.T, from time.Duration, rates ...float64) regime {
	r := regime{from: from}
	for i := range r.rate {
		r.rate[i] = rapid.SampledFrom(rates).Draw(t, "rate")
		r.burst[i] = float64(rapid.IntRange(1, 4).Draw(t, "burst"))
	}
	return r
}

func (r regime) config(t *rapid.T) qos.PlanConfig {
	limits := qos.Limits{
		Rate: qos.PerSecond(r.rate[0]).Burst(int(r.burst[0])), RetryRate: qos.PerSecond(r.rate[1]).Burst(int(r.burst[1])),
		MaxInFlight: rapid.IntRange(0, 2).Draw(t, "inFlight"),
	}
	cfg := twoTiers(limits)
	cfg.Tiers["vip"] = qos.Tier{Share: 9, Limits: limits}
	cfg.Tenants = map[string]qos.Tenant{rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "vip"): vip}
	return cfg
}

// allowance is the most that may start from one time to another: the largest
// burst in force meanwhile, and what the rates add up to.
func allowance(regimes []regime, kind int, from, to time.Duration) float64 {
	var burst, earned float64
	for i, r := range regimes {
		until := time.Duration(math.MaxInt64)
		if i+1 < len(regimes) {
			until = regimes[i+1].from
		}
		if r.from <= to && until >= from {
			burst = max(burst, r.burst[kind])
			earned += r.rate[kind] * (min(until, to) - max(r.from, from)).Seconds()
		}
	}
	return burst + earned + 1e-6
}

// Two dispatchers share a store through random traffic, failures and plan
// changes. A message's body says how long it takes and how often it fails.
func TestRatesOrderAndEndsHoldUnderRandomTraffic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			const retries = 2
			regimes := []regime{drawRegime(t, 0, 0, 5, 50)}
			plans, queue := newPlans(t, regimes[0].config(t)), memstore.NewQueue()
			handle := func(_ context.Context, m qos.Message) error {
				time.Sleep(time.Duration(m.Body[0]) * time.Millisecond)
				if m.Attempt <= int(m.Body[1]) {
					return errBroken
				}
				return nil
			}
			var scenes []*scene
			for range 2 {
				s := newScene(t, qos.Config{
					Store: queue, Plans: plans, Workers: rapid.IntRange(1, 9).Draw(t, "workers"),
					Retry: retry.Backoff{Retries: retries, Initial: 20 * time.Millisecond},
				})
				defer s.start(handle)()
				scenes = append(scenes, s)
			}
			change := func(rates ...float64) {
				regimes = append(regimes, drawRegime(t, time.Since(scenes[0].began), rates...))
				require.NoError(t, plans.Update(regimes[len(regimes)-1].config(t)))
			}
			var sent []qos.Message
			for i := range rapid.IntRange(20, 120).Draw(t, "messages") {
				time.Sleep(time.Duration(rapid.SampledFrom([]int{0, 0, 1, 7, 40, 300}).Draw(t, "gap")) * time.Millisecond)
				if rapid.IntRange(0, 19).Draw(t, "change") == 19 {
					change(0, 5, 50)
				}
				sent = append(sent, qos.Message{
					ID: strconv.Itoa(i), Tenant: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "tenant"),
					Key:  rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "key"),
					Body: []byte{rapid.SampledFrom([]byte{1, 10, 120}).Draw(t, "ms"), rapid.ByteRange(0, 3).Draw(t, "fails")},
				})
				scenes[i%2].put(sent[i])
			}
			change(5, 50)
			time.Sleep(3 * time.Minute)

			attempts := slices.Concat(scenes[0].of(""), scenes[1].of(""))
			slices.SortFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.start, b.start) })
			checkRates(t, attempts, regimes)
			checkKeys(t, attempts)
			got, final := map[string]int{}, map[string]bool{}
			for _, a := range attempts {
				got[a.Message.ID]++
			}
			for _, f := range scenes[0].finals() {
				final[f.Message.ID] = true
			}
			for _, m := range sent {
				require.Equal(t, min(int(m.Body[1]), retries)+1, got[m.ID], "attempts at %s", m.ID)
				require.Equal(t, m.Body[1] > retries, final[m.ID], "whether %s is final", m.ID)
			}
		})
	})
}

func checkRates(t *rapid.T, attempts []attempt, regimes []regime) {
	type bucket struct {
		tenant string
		kind   int
	}
	starts := map[bucket][]time.Duration{}
	for _, a := range attempts {
		b := bucket{a.Message.Tenant, min(a.Message.Attempt-1, 1)}
		starts[b] = append(starts[b], a.start)
		for i, from := range starts[b] {
			if n, most := len(starts[b])-i, allowance(regimes, b.kind, from, a.start); float64(n) > most {
				t.Fatalf("%v started %d from %v to %v, and may start %v", b, n, from, a.start, most)
			}
		}
	}
}

func checkKeys(t *rapid.T, attempts []attempt) {
	last := map[string]attempt{}
	for _, a := range attempts {
		key := fmt.Sprint(a.Message.Tenant, "/", a.Message.Key)
		if before, ok := last[key]; ok && a.Message.Key != "" {
			require.GreaterOrEqual(t, a.start, before.end, "key %s overlaps", key)
			require.GreaterOrEqual(t, a.Message.Stamp, before.Message.Stamp, "key %s is reordered", key)
		}
		last[key] = a
	}
}
