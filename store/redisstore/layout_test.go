package redisstore

import (
	"context"
	"encoding/json"
	"flag"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/store"
)

var (
	unlimited = store.Rate{PerSecond: math.Inf(1)}
	openPlan  = store.Plan{Tier: "basic", Share: 1, Weight: 1, Rate: unlimited, RetryRate: unlimited}
	claimAll  = store.ClaimRequest{Leases: 100, Slow: 100, TTL: time.Minute}
)

func put(t *testing.T, q *Queue, plan store.Plan, msgs ...store.Message) {
	t.Helper()
	for _, m := range msgs {
		require.NoError(t, q.Enqueue(t.Context(), []store.Entry{{Message: m, Plan: &plan, LatestWins: m.Kind == "latest"}}))
	}
}

// take claims everything, and returns the leases by their messages' IDs.
func take(t *testing.T, q *Queue) map[string]store.Lease {
	t.Helper()
	claim, err := q.Claim(t.Context(), claimAll)
	require.NoError(t, err)
	leases := map[string]store.Lease{}
	for _, l := range claim.Leases {
		leases[l.Deliveries[0].Message.ID] = l
	}
	require.Len(t, leases, len(claim.Leases), "a message was leased twice")
	return leases
}

func end(t *testing.T, q *Queue, l store.Lease, results ...store.Result) {
	t.Helper()
	require.NoError(t, q.Settle(t.Context(), []store.Settlement{{Lease: l.ID, Results: results}}))
}

func TestTheShardCountIsFixedAtFirstUse(t *testing.T) {
	cfg := QueueConfig{Client: dial(t, testserver.NewRedis(t).Addr), Shards: 4}
	_, err := NewQueue(t.Context(), cfg)
	require.NoError(t, err)
	cfg.Shards = 0
	q, err := NewQueue(t.Context(), cfg)
	require.NoError(t, err)
	assert.Len(t, q.shards, 4)
	cfg.Shards = 5
	_, err = NewQueue(t.Context(), cfg)
	assert.ErrorContains(t, err, "Shards is 5, but the queue under \"fairlane\" has 4")
	_, err = NewQueue(t.Context(), QueueConfig{Client: cfg.Client, Prefix: "{app}"})
	assert.ErrorContains(t, err, "Prefix")
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err = NewQueue(t.Context(), QueueConfig{Client: ring})
	assert.ErrorContains(t, err, "Ring")

	require.NoError(t, cfg.Client.FlushAll(t.Context()).Err())
	ctx, listening := context.WithCancel(t.Context())
	q.Watch(ctx, listening)
	_, err = NewQueue(t.Context(), cfg)
	assert.ErrorContains(t, err, "has 4", "a running process records it again")
}

func TestShardsFallEvenlyOnMasters(t *testing.T) {
	client := dial(t, testserver.SharedRedisCluster(t).Addrs...).(*redis.ClusterClient)
	masters := map[string]int{}
	for _, s := range emptyQueue(t, client, 12).shards {
		master, err := client.MasterForKey(t.Context(), s.keys[0])
		require.NoError(t, err)
		masters[master.Options().Addr]++
	}
	for _, n := range masters {
		assert.Equal(t, 4, n)
	}
}

func TestALaterLayoutIsRefusedAndLeftAlone(t *testing.T) {
	client, ctx := dial(t, testserver.NewRedis(t).Addr), t.Context()
	q, err := NewQueue(ctx, QueueConfig{Client: client})
	require.NoError(t, err)
	put(t, q, openPlan, store.Message{Tenant: "a"})
	require.NoError(t, client.Set(ctx, "fairlane:queue:layout", "version 2 and more", 0).Err())
	require.NoError(t, client.Eval(ctx, "return redis.call('SET', KEYS[1], cmsgpack.pack({version = 2}))", q.shards[0].keys).Err())
	before := dump(t, client)

	_, err = NewQueue(ctx, QueueConfig{Client: client})
	assert.ErrorIs(t, err, store.ErrVersion)
	_, err = q.Claim(ctx, claimAll)
	assert.ErrorIs(t, err, store.ErrVersion)
	assert.ErrorIs(t, q.Enqueue(ctx, []store.Entry{{Message: store.Message{Tenant: "a"}}}), store.ErrVersion)
	assert.Equal(t, before, dump(t, client))
}

func TestAnEvictionPolicyIsRefusedUnlessItIsHidden(t *testing.T) {
	cfg := QueueConfig{Client: dial(t, testserver.NewRedis(t, "--maxmemory-policy", "volatile-lru").Addr)}
	_, err := NewQueue(t.Context(), cfg)
	assert.ErrorContains(t, err, "is volatile-lru")
	assert.ErrorContains(t, err, "set maxmemory-policy to noeviction")
	require.NoError(t, cfg.Client.ACLSetUser(t.Context(), "default", "-info", "-config", "resetchannels").Err())
	q, err := NewQueue(t.Context(), cfg)
	require.NoError(t, err)
	put(t, q, openPlan, store.Message{Tenant: "a"}) // though it may not publish either
	assert.Len(t, take(t, q), 1)
}

func TestAClockThatStepsBackAndForwardMintsNoTokens(t *testing.T) {
	q := emptyQueue(t, dial(t, testserver.SharedRedis(t).Addr), 1)
	advance, plan := fakeClock(t, q), openPlan
	plan.Rate = store.Rate{PerSecond: 1, Burst: 1}
	put(t, q, plan, store.Message{Tenant: "a", ID: "1"}, store.Message{Tenant: "a", ID: "2"})
	first := take(t, q)["1"]
	advance(-time.Hour)
	end(t, q, first)
	assert.Empty(t, take(t, q))
	advance(time.Hour)
	assert.Empty(t, take(t, q))
	advance(time.Second)
	assert.Contains(t, take(t, q), "2")
}

// dump returns, by key, the command that would write each of a server's keys.
func dump(t *testing.T, client redis.UniversalClient) map[string][][]byte {
	t.Helper()
	const script = `
		local kind, key = redis.call('TYPE', KEYS[1]).ok, KEYS[1]
		if kind == 'string' then return {'SET', key, redis.call('GET', key)} end
		if kind == 'set' then return {'SADD', key, unpack(redis.call('SMEMBERS', key))} end
		if kind == 'hash' then return {'HSET', key, unpack(redis.call('HGETALL', key))} end
		local z = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
		for i = 1, #z, 2 do z[i], z[i + 1] = z[i + 1], z[i] end
		return {'ZADD', key, unpack(z)}`
	commands := map[string][][]byte{}
	for _, key := range client.Keys(t.Context(), "*").Val() {
		words, err := client.Eval(t.Context(), script, []string{key}).StringSlice()
		require.NoError(t, err)
		for _, word := range words {
			commands[key] = append(commands[key], []byte(word))
		}
	}
	return commands
}

var writeFixture = flag.Bool("write-queue-fixture", false, "write the fixture of a new layout version")

const fixturePath = "testdata/queue-v1.json"

var fixtureMessage = store.Message{
	Tenant: "租户", Kind: "update", Key: "k", ID: "running", Stamp: 1<<60 + 1, Attempt: 1,
	Header: map[string]string{"h": "v"}, Body: []byte{0, 255},
}

// fillFixture leaves a message in every state.
func fillFixture(t *testing.T, q *Queue) {
	t.Helper()
	throttled := openPlan
	throttled.Tier, throttled.Rate = "trial", store.Rate{PerSecond: 1.0 / 60, Burst: 1}
	put(t, q, throttled, store.Message{Tenant: "t", ID: "done"}, store.Message{Tenant: "t", ID: "throttled"})
	put(t, q, openPlan, fixtureMessage, store.Message{Tenant: "租户", Key: "k", ID: "parked"},
		store.Message{Tenant: "a", ID: "retrying"}, store.Message{Tenant: "a", ID: "failed", Kind: "delete"}, store.Message{Tenant: "a", ID: "released"})
	leases := take(t, q)
	end(t, q, leases["done"])
	end(t, q, leases["retrying"], store.Result{Outcome: store.Retry, Wait: time.Minute})
	end(t, q, leases["failed"], store.Result{Outcome: store.Fail, Reason: "timeout", Error: "too slow"})
	end(t, q, leases["released"], store.Result{Outcome: store.Release})
	require.NoError(t, q.Renew(t.Context(), []store.Renewal{{Lease: leases["running"].ID}}))
	require.NoError(t, q.Pause(t.Context(), "p", true))
	put(t, q, openPlan, store.Message{Tenant: "p", Key: "k", Kind: "latest", ID: "superseded", Stamp: 1})
}

// The fixture was written by the first release, and must open in every later one.
func TestTheFirstLayoutStillOpens(t *testing.T) {
	client, ctx := dial(t, testserver.NewRedis(t).Addr), t.Context()
	if *writeFixture {
		q, err := NewQueue(ctx, QueueConfig{Client: client, Shards: 2})
		require.NoError(t, err)
		fakeClock(t, q)
		fillFixture(t, q)
		text, err := json.MarshalIndent(dump(t, client), "", "\t")
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll("testdata", 0o777))
		require.NoError(t, os.WriteFile(fixturePath, append(text, '\n'), 0o666))
		require.NoError(t, client.FlushAll(ctx).Err())
	}
	text, err := os.ReadFile(fixturePath)
	require.NoError(t, err)
	var commands map[string][][]byte
	require.NoError(t, json.Unmarshal(text, &commands))
	for _, words := range commands {
		args := []any{string(words[0])}
		for _, word := range words[1:] {
			args = append(args, word)
		}
		require.NoError(t, client.Do(ctx, args...).Err())
	}
	for _, name := range keyNames {
		require.NotEmpty(t, client.Keys(ctx, "*:"+name).Val(), "the fixture has no %s", name)
	}

	q, err := NewQueue(ctx, QueueConfig{Client: client})
	require.NoError(t, err)
	advance := fakeClock(t, q)
	tenants, err := q.Tenants(ctx, store.TenantQuery{})
	require.NoError(t, err)
	why := map[string]store.Why{}
	for _, s := range tenants.Tenants {
		why[s.Tenant] = s.Why
	}
	assert.Equal(t, map[string]store.Why{"t": store.WhyRate, "租户": store.WhyKey, "a": store.WhyWorkers, "p": store.WhyPaused}, why)
	finals, err := q.List(ctx, store.FinalQuery{Filter: store.FinalFilter{Reason: "timeout", Kind: "delete"}})
	require.NoError(t, err)
	require.Len(t, finals.Finals, 1)
	assert.Equal(t, "too slow", finals.Finals[0].Error)

	_, err = q.Redrive(ctx, finals.Finals[0].ID)
	require.NoError(t, err)
	put(t, q, openPlan, store.Message{Tenant: "p", Key: "k", Kind: "latest", ID: "newer", Stamp: 2})
	require.NoError(t, q.Pause(ctx, "p", false))
	advance(time.Minute)
	leases := take(t, q)
	assert.ElementsMatch(t, strings.Fields("throttled running retrying failed released newer"), slices.Collect(maps.Keys(leases)))
	assert.Equal(t, store.Delivery{Message: fixtureMessage, Waited: time.Minute, Crashes: 1}, leases["running"].Deliveries[0])
	assert.Equal(t, 2, leases["retrying"].Deliveries[0].Message.Attempt)
	end(t, q, leases["running"])
	assert.Contains(t, take(t, q), "parked")
}

func FuzzStoredValues(f *testing.F) {
	record := string(appendContent(appendFloat([]byte{flagKeyed}, 1), &fixtureMessage))
	f.Add(record)
	f.Add(encodePlan(&openPlan))
	f.Add(string(appendText(appendText(appendText(appendText(nil, "a"), "r"), "e"), encodePlan(&openPlan))) + record)
	f.Fuzz(func(t *testing.T, value string) {
		// Whatever is stored, reading it neither panics nor runs away.
		_, _ = decodeTenant("a", value, 0, new(store.Plan))
		_, _ = decodeFinal(strings.Repeat("\x00", finalIDSize), value)
		_, _ = decodeAnswer(&ask{shard: &shard{}, req: store.ClaimRequest{Leases: 2, Batch: len(value) % 3}}, value, []string{record, record})
		d, err := decodeRecord("a", value, 0)
		if err != nil {
			return
		}
		again, err := decodeRecord("a", string(appendContent(make([]byte, 9), &d.Message)), 0)
		require.NoError(t, err)
		again.Message.Attempt = d.Message.Attempt
		assert.Equal(t, d.Message, again.Message)
	})
}
