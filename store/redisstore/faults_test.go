package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

const patience, glance = time.Minute, 5 * time.Millisecond

func planConfig(trial qos.Rate) qos.PlanConfig {
	return qos.PlanConfig{
		DefaultTier: "trial",
		Tiers:       map[string]qos.Tier{"vip": {Share: 9}, "trial": {Limits: qos.Limits{Rate: trial}}},
		Tenants:     map[string]qos.Tenant{"vip": {Tier: "vip"}},
	}
}

func newDispatcher(tb testing.TB, q *Queue, cfg qos.PlanConfig, workers int) (*qos.Dispatcher, *qos.Plans) {
	tb.Helper()
	plans, err := qos.NewPlans(cfg)
	require.NoError(tb, err)
	d, err := qos.NewDispatcher(qos.Config{
		Store: q, Plans: plans, Workers: workers, Retry: retry.Backoff{Retries: 1}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(tb, err)
	return d, plans
}

// run runs a dispatcher until the test ends, or the returned function is called.
func run(tb testing.TB, d *qos.Dispatcher, h qos.Handler) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- d.Run(ctx, h) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(tb, <-done)
	})
	tb.Cleanup(stop)
	return stop
}

func counting(n *atomic.Int64) qos.Handler {
	return func(context.Context, qos.Message) error {
		n.Add(1)
		return nil
	}
}

func TestACallWhoseReplyIsLostIsAppliedOnce(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.SharedRedis(t).Addr)
	q, plan := emptyQueue(t, dial(t, proxy.Addr), 1), openPlan
	plan.Rate = store.Rate{PerSecond: 1e-6, Burst: 3}
	losing := func(script *redis.Script, call func()) {
		require.NoError(t, script.Load(t.Context(), q.client).Err())
		dropped := proxy.DropReplyTo(script.Hash())
		call()
		<-dropped
	}
	var leases map[string]store.Lease
	losing(q.scripts.enqueue, func() { put(t, q, plan, store.Message{Tenant: "a", ID: "1"}) })
	put(t, q, plan, store.Message{Tenant: "a", ID: "2"})
	losing(q.scripts.claim, func() { leases = take(t, q) })
	require.Len(t, leases, 2)
	losing(q.scripts.settle, func() { end(t, q, leases["1"], store.Result{Outcome: store.Fail}) })
	finals, err := q.List(t.Context(), store.FinalQuery{})
	require.NoError(t, err)
	require.Len(t, finals.Finals, 1)
	losing(q.scripts.redrive, func() {
		n, err := q.Redrive(t.Context(), finals.Finals[0].ID)
		require.NoError(t, err)
		assert.Equal(t, 1, n)
	})
	put(t, q, plan, store.Message{Tenant: "a", ID: "3"}, store.Message{Tenant: "a", ID: "over the rate"})
	leases = take(t, q)
	assert.Len(t, leases, 2)
	assert.Contains(t, leases, "1")
	assert.Contains(t, leases, "3")
}

func TestAClaimThatFailsAfterItWasAppliedStrandsNothing(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.SharedRedis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1})
	defer client.Close()
	q, plan := emptyQueue(t, client, 1), openPlan
	plan.Rate = store.Rate{PerSecond: 1e-6, Burst: 1}
	assert.Empty(t, take(t, q))
	put(t, q, plan, store.Message{Tenant: "a", ID: "1"})
	proxy.DropReplyTo(q.scripts.claim.Hash())
	_, err := q.Claim(t.Context(), claimAll)
	require.Error(t, err)
	lease, ok := take(t, q)["1"]
	require.True(t, ok, "it is back at once, with its token")
	assert.Zero(t, lease.Deliveries[0].Crashes)
}

// underLoad keeps keyed messages flowing while it calls fault the given number
// of times. Every message must then have been handled, each key in order.
func underLoad(t *testing.T, q *Queue, faults int, fault func(i int)) {
	t.Helper()
	const keys = 40
	var (
		mu       sync.Mutex
		reached  [keys]int // the highest message of each key that has been handled
		sent     atomic.Int64
		finished atomic.Bool
	)
	d, _ := newDispatcher(t, q, planConfig(qos.Unlimited()), 8)
	stop := run(t, d, func(_ context.Context, m qos.Message) error {
		key, _ := strconv.Atoi(m.Key)
		n, _ := strconv.Atoi(m.ID)
		if n%7 == 0 && m.Attempt == 1 {
			return assert.AnError
		}
		mu.Lock()
		defer mu.Unlock()
		assert.LessOrEqual(t, n, reached[key]+1, "key %d skipped a message", key)
		reached[key] = max(reached[key], n)
		return nil
	})
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; !finished.Load(); time.Sleep(glance) {
			var round []qos.Message
			for key := range keys {
				round = append(round, qos.Message{Tenant: fmt.Sprint(key % 10), Key: strconv.Itoa(key), ID: fmt.Sprint(sent.Load() + 1)})
			}
			if d.Enqueue(t.Context(), round...) == nil {
				sent.Add(1)
			}
		}
	})
	func() {
		defer wg.Wait()
		defer finished.Store(true)
		for i := range faults {
			before := sent.Load()
			require.Eventually(t, func() bool { return sent.Load() >= before+5 }, patience, glance)
			fault(i)
		}
	}()
	require.Eventually(t, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return int64(slices.Min(reached[:])) >= sent.Load()
	}, patience, glance)
	stop()
	finals, err := q.Count(t.Context(), store.FinalFilter{})
	require.NoError(t, err)
	assert.Zero(t, finals)
}

// assertNoScriptErrors checks the server's own count of errors, by their kind.
func assertNoScriptErrors(t *testing.T, addr string) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	assert.Regexp(t, `cmdstat_evalsha:calls=\d+`, client.Info(t.Context(), "commandstats").Val())
	stats := client.InfoMap(t.Context(), "errorstats", "commandstats").Val()
	failed := 0
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		_, count, _ := strings.Cut(stats["Commandstats"][command], "failed_calls=")
		n, _ := strconv.Atoi(strings.Split(count, ",")[0])
		failed += n
	}
	noScript, _ := strconv.Atoi(strings.TrimPrefix(stats["Errorstats"]["errorstat_NOSCRIPT"], "count="))
	assert.Equal(t, noScript, failed, "scripts failed for more than not being loaded: %v", stats["Errorstats"])
}

func TestWorkGoesOnThroughFaultsOfRedis(t *testing.T) {
	t.Parallel()
	server := testserver.NewRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	proxy, admin := testserver.NewProxy(t, server.Addr), dial(t, server.Addr)
	q := emptyQueue(t, dial(t, proxy.Addr), 2)
	underLoad(t, q, 12, func(i int) {
		switch i % 6 {
		case 0:
			assertNoScriptErrors(t, server.Addr)
			require.NoError(t, server.Kill())
			require.NoError(t, server.Restart())
		case 1:
			require.NoError(t, admin.ScriptFlush(t.Context()).Err())
		case 2:
			proxy.Cut()
		default:
			<-proxy.DropReplyTo([]*redis.Script{q.scripts.enqueue, q.scripts.claim, q.scripts.settle}[i%3].Hash())
		}
	})
	assertNoScriptErrors(t, server.Addr)
}

func TestWorkGoesOnWhileSlotsMove(t *testing.T) {
	t.Parallel()
	cluster, ctx := testserver.NewRedisCluster(t), t.Context()
	q := emptyQueue(t, dial(t, cluster.Addrs...), 3)
	var nodes []redis.UniversalClient
	for _, addr := range cluster.Addrs {
		nodes = append(nodes, dial(t, addr))
	}
	do := func(node int, args ...any) { require.NoError(t, nodes[node].Do(ctx, args...).Err()) }
	underLoad(t, q, 3, func(from int) {
		to := (from + 1) % 3
		slot := nodes[0].ClusterKeySlot(ctx, q.shards[from].keys[0]).Val()
		target := nodes[to].ClusterMyID(ctx).Val()
		do(to, "cluster", "setslot", slot, "importing", nodes[from].ClusterMyID(ctx).Val())
		do(from, "cluster", "setslot", slot, "migrating", target)
		host, port, _ := net.SplitHostPort(cluster.Addrs[to])
		for ; nodes[from].ClusterCountKeysInSlot(ctx, int(slot)).Val() > 0; time.Sleep(glance) {
			do(from, "migrate", host, port, nodes[from].ClusterGetKeysInSlot(ctx, int(slot), 1).Val()[0], 0, 5000)
		}
		for _, node := range []int{to, from, 3 - to - from} {
			do(node, "cluster", "setslot", slot, "node", target)
		}
	})
	for _, addr := range cluster.Addrs {
		assertNoScriptErrors(t, addr)
	}
}

func TestOneShardDownStopsNoOther(t *testing.T) {
	t.Parallel()
	cluster := testserver.NewRedisCluster(t, "--cluster-require-full-coverage", "no")
	q := emptyQueue(t, dial(t, cluster.Addrs...), 3)
	d, _ := newDispatcher(t, q, planConfig(qos.Unlimited()), 4)
	require.NoError(t, cluster.Nodes[0].Kill())
	var (
		msgs    []qos.Message
		handled atomic.Int64
		partial *store.PartialError
	)
	for i := range 300 {
		msgs = append(msgs, qos.Message{Tenant: strconv.Itoa(i)})
	}
	require.ErrorAs(t, d.Enqueue(t.Context(), msgs...), &partial)
	for _, r := range partial.Refused {
		require.Zero(t, q.shardOf(msgs[r.Index].Tenant))
	}
	run(t, d, counting(&handled))
	require.Eventually(t, func() bool { return int(handled.Load()) == len(msgs)-len(partial.Refused) }, patience, glance)
	require.Eventually(t, func() bool { return q.shards[0].outage() != nil }, patience, glance, "it is still called")

	require.NoError(t, cluster.Nodes[0].Restart())
	lost := msgs[partial.Refused[0].Index]
	require.Eventually(t, func() bool { return d.Enqueue(t.Context(), lost) == nil }, patience, glance)
	require.Eventually(t, func() bool { return int(handled.Load()) > len(msgs)-len(partial.Refused) }, patience, glance)
}

func TestOneShardThatHangsStopsNoOther(t *testing.T) {
	t.Parallel()
	cluster := testserver.NewRedisCluster(t, "--cluster-require-full-coverage", "no")
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, ReadTimeout: 2 * patience})
	defer client.Close()
	q := emptyQueue(t, client, 3)
	d, _ := newDispatcher(t, q, planConfig(qos.PerSecond(100).Burst(1)), 4)
	for i := range 30 {
		require.NoError(t, d.Enqueue(t.Context(), slices.Repeat([]qos.Message{{Tenant: strconv.Itoa(i)}}, 1000)...))
	}
	var handled atomic.Int64
	defer run(t, d, counting(&handled))()
	require.Eventually(t, func() bool { return handled.Load() > 100 }, patience, glance)
	require.NoError(t, syscall.Kill(cluster.Nodes[0].Pid(), syscall.SIGSTOP))
	defer func() { require.NoError(t, syscall.Kill(cluster.Nodes[0].Pid(), syscall.SIGCONT)) }()
	before := handled.Load()
	require.Eventually(t, func() bool { return handled.Load() > before+2000 }, patience, glance)
}

func TestAtMaxMemoryMessagesStayOnTheBrokerAndWorkersDrain(t *testing.T) {
	t.Parallel()
	const published = 200
	client, ctx := dial(t, testserver.NewRedis(t).Addr), t.Context()
	conn, err := amqp.Dial(testserver.SharedRabbitMQ(t).URL)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	_, err = ch.QueueDeclare(t.Name(), true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, ch.Qos(10, 0, false))
	for range published {
		require.NoError(t, ch.Publish("", t.Name(), false, false, amqp.Publishing{}))
	}
	d, _ := newDispatcher(t, emptyQueue(t, client, 1), planConfig(qos.Unlimited()), 4)
	require.NoError(t, d.Enqueue(ctx, slices.Repeat([]qos.Message{{Tenant: "a"}}, 1000)...))
	require.NoError(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
	assert.ErrorContains(t, d.Enqueue(ctx, qos.Message{Tenant: "a"}), "Redis is at maxmemory")

	var tries, handled atomic.Int64
	deliveries, err := ch.Consume(t.Name(), "", false, false, false, false, nil)
	require.NoError(t, err)
	listening, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		_ = listener.Run(listening, deliveries, listener.Config{
			Enqueue: func(ctx context.Context, msgs ...qos.Message) error { tries.Add(1); return d.Enqueue(ctx, msgs...) },
			Decode:  func(amqp.Delivery) ([]qos.Message, error) { return []qos.Message{{Tenant: "a"}}, nil },
			Sink:    retry.SinkFunc(func(context.Context, retry.Final) error { t.Error("a message was given up"); return nil }),
			Logger:  slog.New(slog.DiscardHandler),
		})
	})
	run(t, d, counting(&handled))
	require.Eventually(t, func() bool { return handled.Load() == 1000 && tries.Load() > 2 }, patience, glance)
	require.Eventually(t, func() bool {
		onBroker, err := ch.QueueDeclarePassive(t.Name(), true, false, false, false, nil)
		return err == nil && onBroker.Messages == published-10
	}, patience, glance, "all but those in the prefetch buffer are on the broker")
	require.NoError(t, client.ConfigSet(ctx, "maxmemory", "0").Err())
	require.Eventually(t, func() bool { return handled.Load() == 1000+published }, patience, glance)
}

// passThrough sends keyed messages through many tenants and lets a minute go
// by. It returns the server's memory before, at the peak and after.
func passThrough(tb testing.TB, tenants, each int) (before, peak, after float64) {
	tb.Helper()
	client := dial(tb, testserver.NewRedis(tb).Addr).(*redis.Client)
	used := func() float64 {
		n, err := strconv.ParseFloat(client.InfoMap(tb.Context(), "memory").Item("Memory", "used_memory"), 64)
		require.NoError(tb, err)
		return n
	}
	q := emptyQueue(tb, client, 1)
	advance := fakeClock(tb, q)
	d, _ := newDispatcher(tb, q, planConfig(qos.PerSecond(1000)), 16)
	before = used()
	round := make([]qos.Message, tenants)
	for n := range each {
		for i := range round {
			round[i] = qos.Message{Tenant: strconv.Itoa(i), Key: strconv.Itoa(n % 5), Body: make([]byte, 200)}
		}
		require.NoError(tb, d.Enqueue(tb.Context(), round...))
	}
	peak = used()
	var handled atomic.Int64
	stop := run(tb, d, counting(&handled))
	require.Eventually(tb, func() bool { return handled.Load() == int64(tenants*each) }, 3*patience, glance)
	stop()
	advance(62 * time.Second)
	run(tb, d, counting(&handled))
	require.Eventually(tb, func() bool {
		return client.DBSize(tb.Context()).Val() == 4 // the layout, meta, calls and our clock
	}, patience, glance)
	return before, peak, used()
}

func TestNothingIsLeftOfTenantsThatHaveGoneIdle(t *testing.T) {
	before, peak, after := passThrough(t, 3000, 10)
	assert.Less(t, after-before, (peak-before)/4)
}

func BenchmarkMemoryAfterAMillionMessages(b *testing.B) {
	for b.Loop() {
		before, peak, after := passThrough(b, 100_000, 10)
		b.ReportMetric(before/1e6, "MB-before")
		b.ReportMetric(peak/1e6, "MB-peak")
		b.ReportMetric(after/1e6, "MB-after")
	}
}

func TestAnUpdateReachesABacklogThatAnotherProcessEnqueued(t *testing.T) {
	q := emptyQueue(t, dial(t, testserver.SharedRedis(t).Addr), 3)
	d, plans := newDispatcher(t, q, planConfig(qos.PerSecond(0)), 4)
	stale, stalePlans := newDispatcher(t, q, planConfig(qos.PerSecond(0)), 4)
	require.NoError(t, stale.Enqueue(t.Context(), slices.Repeat([]qos.Message{{Tenant: "a"}}, 1000)...))
	var handled atomic.Int64
	run(t, d, counting(&handled))
	run(t, stale, counting(&handled))

	opened := planConfig(qos.PerSecond(100).Burst(500))
	opened.Revision = 1
	began := time.Now()
	require.NoError(t, plans.Update(opened))
	require.Eventually(t, func() bool { return handled.Load() > 0 }, patience, glance)
	t.Logf("the first message started %v after the update", time.Since(began))
	require.NoError(t, stalePlans.Update(planConfig(qos.PerSecond(0))))
	require.NoError(t, stale.Enqueue(t.Context(), qos.Message{Tenant: "a"}))
	require.Eventually(t, func() bool { return handled.Load() > 100 }, patience, glance, "a lower revision undid it")
	assert.LessOrEqual(t, float64(handled.Load()), 100*time.Since(began).Seconds(), "tokens appeared")
}

// BenchmarkUpdate times a change of plan on its way to 100,000 waiting tenants.
func BenchmarkUpdate(b *testing.B) {
	q := emptyQueue(b, dial(b, testserver.NewRedis(b).Addr), 1)
	cfg := planConfig(qos.PerSecond(0))
	d, plans := newDispatcher(b, q, cfg, 4)
	msgs := make([]qos.Message, 100_000)
	for i := range msgs {
		msgs[i].Tenant = strconv.Itoa(i)
	}
	require.NoError(b, d.Enqueue(b.Context(), msgs...))
	run(b, d, counting(new(atomic.Int64)))
	for b.Loop() {
		cfg.Revision++
		require.NoError(b, plans.Update(cfg))
		require.Eventually(b, func() bool {
			page, err := q.Outdated(b.Context(), store.PlanQuery{Before: store.Version{Revision: cfg.Revision}})
			return err == nil && len(page.Tenants) == 0
		}, patience, 10*glance)
	}
}
