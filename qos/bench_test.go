//go:build unix

package qos_test

import (
	"context"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store/memstore"
)

func BenchmarkAllow(b *testing.B) {
	l := qos.NewLimiter(newPlans(b, atRate(qos.PerSecond(1e9))))
	b.ReportAllocs()
	for b.Loop() {
		l.Allow(context.Background(), "a")
	}
}

// backlogged returns a dispatcher with n messages waiting, interleaved over tenants.
func backlogged(b *testing.B, cfg qos.PlanConfig, tenants, n int) *qos.Dispatcher {
	b.Helper()
	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: newPlans(b, cfg)})
	require.NoError(b, err)
	round := make([]qos.Message, tenants)
	for i := range round {
		round[i].Tenant = strconv.Itoa(i)
	}
	for range n / max(tenants, 1) {
		require.NoError(b, d.Enqueue(b.Context(), round...))
	}
	return d
}

// BenchmarkDispatch drains a million messages at 1,000 tenants and at 100,000.
func BenchmarkDispatch(b *testing.B) {
	const n = 1_000_000
	drain := func(tenants int) float64 {
		d := backlogged(b, twoTiers(qos.Limits{}), tenants, n)
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		var done atomic.Int64
		liveHeap()
		began := time.Now()
		require.NoError(b, d.Run(ctx, func(context.Context, qos.Message) error {
			if done.Add(1) == n {
				stop()
			}
			return nil
		}))
		return float64(time.Since(began)) / n
	}
	var few, many float64
	for b.Loop() {
		few, many = few+drain(1000), many+drain(100_000)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(few/float64(b.N), "ns/msg@1k")
	b.ReportMetric(many/float64(b.N), "ns/msg@100k")
	b.ReportMetric(many/few, "ratio")
}

// BenchmarkWaitingCPU reports the CPU of a dispatcher that has nothing to start.
func BenchmarkWaitingCPU(b *testing.B) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for name, tenants := range map[string]int{"idle": 0, "throttled": 100_000} {
		b.Run(name, func(b *testing.B) {
			d := backlogged(b, atRate(qos.Per(1, time.Hour)), tenants, 2*tenants)
			defer background(b, func(ctx context.Context) error { return d.Run(ctx, taking(0)) })()
			time.Sleep(time.Second)
			debug.FreeOSMemory() // or the runtime does it while we measure
			before := cpu()
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(cpu()-before).Seconds()/b.Elapsed().Seconds(), "%core")
		})
	}
}

// BenchmarkIdleTenantMemory reports what tenants leave behind once they have
// been idle for the minute that they are remembered.
func BenchmarkIdleTenantMemory(b *testing.B) {
	const tenants = 100_000
	for b.Loop() {
		before := liveHeap()
		d := backlogged(b, atRate(qos.PerSecond(10)), tenants, tenants)
		stop := background(b, func(ctx context.Context) error { return d.Run(ctx, taking(0)) })
		time.Sleep(63 * time.Second)
		b.ReportMetric((liveHeap()-before)/tenants, "B/tenant")
		stop()
	}
	b.ReportMetric(0, "ns/op")
}
