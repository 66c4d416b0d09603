package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store"
)

const benchResource = `{"name": "Desk lamp", "description": "A brass lamp with a green shade and a long cord", "price": 4900}`

// BenchmarkBatches drains a backlog of four tenants from Redis into OpenSearch,
// one document a request and then in batches.
func BenchmarkBatches(b *testing.B) {
	drainRate(b, 2000, false) // warms the JVM
	drainRate(b, 20_000, true)
	var single, batched float64
	for b.Loop() {
		single += drainRate(b, 4000, false)
		batched += drainRate(b, 40_000, true)
	}
	b.ReportMetric(single/float64(b.N), "Run-docs/s")
	b.ReportMetric(batched/float64(b.N), "RunBatch-docs/s")
	b.ReportMetric(batched/single, "times")
	b.ReportMetric(0, "ns/op")
}

func drainRate(b *testing.B, n int, batches bool) float64 {
	b.Helper()
	name := strings.ToLower(rand.Text())
	x, err := openIndex(b.Context(), testserver.SharedOpenSearch(b).URL, name)
	require.NoError(b, err)
	defer x.close()
	queue, client, err := openQueue(b.Context(), "redis://"+testserver.SharedRedis(b).Addr, name)
	require.NoError(b, err)
	defer client.Close()
	plans, err := qos.NewPlans(qos.PlanConfig{DefaultTier: "all", Tiers: map[string]qos.Tier{"all": {}}})
	require.NoError(b, err)
	d, err := newDispatcher(queue, rules{Plans: plans}, 8, slog.Default())
	require.NoError(b, err)
	msgs := make([]qos.Message, n)
	for i := range msgs {
		msgs[i] = qos.Message{Tenant: fmt.Sprint(i % 4), Key: fmt.Sprint(i), Body: []byte(benchResource)}
	}
	for part := range slices.Chunk(msgs, 1000) {
		require.NoError(b, d.Enqueue(b.Context(), part...))
	}

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var written atomic.Int64
	handle := func(ctx context.Context, batch []qos.Message) []error {
		errs := x.applyChanges(ctx, batch)
		for _, err := range errs {
			if err == nil && written.Add(1) == int64(n) {
				stop()
			}
		}
		return errs
	}
	began := time.Now()
	if batches {
		err = d.RunBatch(ctx, qos.BatchConfig{Size: batchSize, Wait: 50 * time.Millisecond}, handle)
	} else {
		err = d.Run(ctx, func(ctx context.Context, m qos.Message) error { return handle(ctx, []qos.Message{m})[0] })
	}
	rate := float64(n) / time.Since(began).Seconds()
	require.NoError(b, err)
	_, err = call[struct{}](b.Context(), x, http.MethodPost, x.url+"/_refresh", nil)
	require.NoError(b, err)
	reply, err := call[struct{ Count int }](b.Context(), x, http.MethodGet, x.url+"/_count", nil)
	require.NoError(b, err)
	require.Equal(b, n, reply.Count)
	return rate
}

// BenchmarkQuietTenant times a change from its publishing to OpenSearch's answer,
// beside a tenant of the same tier whose backlog never runs out.
func BenchmarkQuietTenant(b *testing.B) {
	drainRate(b, 20_000, true) // warms the JVM
	for _, c := range [][2]string{
		{"trial", "rate: 1000/s, max_in_flight: 1"}, {"one_batch", "max_in_flight: 1"}, {"no_limits", "share: 1"},
	} {
		b.Run(c[0], func(b *testing.B) { benchQuiet(b, c[1]) })
	}
}

func benchQuiet(b *testing.B, limits string) {
	opt := defaults(b)
	opt.plans = filepath.Join(b.TempDir(), "plans.yaml")
	require.NoError(b, os.WriteFile(opt.plans, []byte("default_tier: all\ntiers: {all: {"+limits+"}}\n"), 0o600))
	target, err := url.Parse(opt.opensearch)
	require.NoError(b, err)
	proxy, written := httputil.NewSingleHostReverseProxy(target), make(chan struct{}, 1)
	var flooded atomic.Int64
	tap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
		flooded.Add(int64(bytes.Count(body, []byte(`"flood"`))))
		if bytes.Contains(body, []byte(`"quiet"`)) {
			written <- struct{}{}
		}
	}))
	b.Cleanup(tap.Close)
	opt.opensearch = tap.URL
	s := start(b, opt)

	// The flood goes straight to Redis: a backlog in RabbitMQ's one queue would
	// hold up every tenant before the dispatcher has a say.
	const backlog = 20_000
	plans, _, err := openPlans(opt.plans, slog.Default())
	require.NoError(b, err)
	d, err := newDispatcher(s.queue.(store.Queue), plans, 1, slog.Default())
	require.NoError(b, err)
	var sent int64
	topUp := func() {
		for msgs := make([]qos.Message, 250); sent-flooded.Load() < backlog; {
			for i := range msgs {
				sent++
				msgs[i] = qos.Message{Tenant: "flood", Key: fmt.Sprint(sent), Body: []byte(benchResource)}
			}
			assert.NoError(b, d.Enqueue(b.Context(), msgs...))
		}
	}
	topUp()
	ctx, stop := context.WithCancel(b.Context())
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	flooding.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			topUp()
		}
	})

	var took []time.Duration
	before := flooded.Load()
	for b.Loop() {
		began := time.Now()
		s.publish(change("quiet", "update", fmt.Sprint(len(took)), began, benchResource))
		<-written
		took = append(took, time.Since(began))
	}
	b.ReportMetric(float64(flooded.Load()-before)/b.Elapsed().Seconds(), "flood-docs/s")
	slices.Sort(took)
	for unit, percent := range map[string]int{"p50-ms": 50, "p95-ms": 95, "max-ms": 100} {
		b.ReportMetric(took[(len(took)-1)*percent/100].Seconds()*1000, unit)
	}
	b.ReportMetric(0, "ns/op")
}
