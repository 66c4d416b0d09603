// Package redisstore keeps tenant queues and the stamp ledger on Redis 7 or
// later, or on Valkey, standalone or as a cluster.
//
// Any number of processes may share a [Queue]. Rates, shares, caps and key
// order hold across them, on Redis's clock, and the work of one that dies is
// taken up by the others.
//
//	queue, err := redisstore.NewQueue(ctx, redisstore.QueueConfig{Client: client})
//	...
//	d, err := qos.NewDispatcher(qos.Config{Store: queue, Plans: plans})
//
// The host owns the client. What survives a restart or failover of Redis
// depends on its settings: see docs/redis.md.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/store"
)

// QueueConfig configures a [Queue].
type QueueConfig struct {
	// Client is required: of one server, of Sentinel or of a cluster.
	Client redis.UniversalClient
	// Prefix begins every key, and defaults to "fairlane". Queues with different
	// prefixes share nothing. It may not contain braces.
	Prefix string
	// Shards spreads tenants over the masters of a Redis Cluster. It is recorded
	// at first use and cannot change. Zero means the recorded count, or else 1.
	Shards int
}

// A Queue holds tenants' messages and their final failures on Redis.
type Queue struct {
	client          redis.UniversalClient
	scripts         scripts
	prefix, channel string
	shards          []*shard
	balance         balancer

	// id and serial name this Queue's calls and claims, so that Redis can tell a
	// repeat from a new one.
	id       [8]byte
	serial   atomic.Uint64
	watching atomic.Int32 // subscriptions that are up
	probers  atomic.Int32
	trouble  chan struct{} // tells a prober that a shard is down
}

var (
	_ store.Queue     = (*Queue)(nil)
	_ store.Inspector = (*Queue)(nil)
	_ store.Finals    = (*Queue)(nil)
)

const (
	layoutVersion = 1
	layoutKey     = ":queue:layout"
	layoutFormat  = "version %d shards %d"
	maxShards     = 256
)

// NewQueue returns a queue, after checking that the server will not evict its
// keys and that what is stored under the prefix fits cfg and this version.
func NewQueue(ctx context.Context, cfg QueueConfig) (*Queue, error) {
	cfg.Prefix = cmp.Or(cfg.Prefix, "fairlane")
	switch {
	case cfg.Client == nil:
		return nil, errors.New("redisstore: QueueConfig.Client is required")
	case strings.ContainsAny(cfg.Prefix, "{}") || len(cfg.Prefix) > 256:
		return nil, fmt.Errorf("redisstore: QueueConfig.Prefix must have at most 256 bytes and no braces: %.40q", cfg.Prefix)
	case cfg.Shards < 0 || cfg.Shards > maxShards:
		return nil, fmt.Errorf("redisstore: QueueConfig.Shards must be from 1 to %d, not %d", maxShards, cfg.Shards)
	}
	if err := checkEviction(ctx, cfg.Client); err != nil {
		return nil, err
	}
	shards, err := recordLayout(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	q := &Queue{
		client: cfg.Client, scripts: newScripts(readLua), prefix: cfg.Prefix,
		channel: cfg.Prefix + ":queue:wake", trouble: make(chan struct{}, 1),
	}
	rand.Read(q.id[:])
	for i := range shards {
		q.shards = append(q.shards, newShard(cfg.Prefix, q.channel, i, shards))
	}
	q.balance.views = make([]view, shards)
	return q, nil
}

// recordLayout returns the number of shards, recording it if this is the first use.
func recordLayout(ctx context.Context, cfg QueueConfig) (int, error) {
	key := cfg.Prefix + layoutKey
	// Read first, as a server at maxmemory refuses even a SET that would do nothing.
	text, err := cfg.Client.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		ours := fmt.Sprintf(layoutFormat, layoutVersion, max(cfg.Shards, 1))
		text, err = cfg.Client.SetArgs(ctx, key, ours, redis.SetArgs{Mode: "NX", Get: true}).Result()
		if errors.Is(err, redis.Nil) {
			text, err = ours, nil
		}
	}
	if err != nil {
		return 0, fmt.Errorf("record the layout in %q: %w", key, err)
	}
	var version, shards int
	_, err = fmt.Sscanf(text, layoutFormat, &version, &shards)
	switch {
	case version > layoutVersion:
		return 0, fmt.Errorf("%q says %.40q: %w", key, text, store.ErrVersion)
	case err != nil || shards < 1 || shards > maxShards:
		return 0, fmt.Errorf("%q holds %.40q, which is not a layout: choose another QueueConfig.Prefix", key, text)
	case cfg.Shards != 0 && cfg.Shards != shards:
		return 0, fmt.Errorf("QueueConfig.Shards is %d, but the queue under %q has %d: keep that count, or drain it and use a new Prefix",
			cfg.Shards, cfg.Prefix, shards)
	}
	return shards, nil
}

// shardOf says where a tenant lives. It is part of the stored layout.
func (q *Queue) shardOf(tenant string) int {
	if len(q.shards) == 1 {
		return 0
	}
	return int(uint64(crc32.ChecksumIEEE([]byte(tenant))) * uint64(len(q.shards)) >> 32)
}

// inShards calls fn, concurrently, for each shard that has any of n items, with
// their indexes. It gathers the refusals into one error.
func (q *Queue) inShards(n int, shardOf func(i int) int, fn func(s *shard, items []int) []store.Refusal) error {
	byShard := make([][]int, len(q.shards))
	for i := range n {
		s := shardOf(i)
		if byShard[s] == nil {
			byShard[s] = make([]int, 0, (n-i)/len(q.shards)+1)
		}
		byShard[s] = append(byShard[s], i)
	}
	var (
		wg      sync.WaitGroup
		refused = make([][]store.Refusal, len(q.shards))
	)
	for s, items := range byShard {
		switch len(items) {
		case 0:
		case n:
			refused[s] = fn(q.shards[s], items)
		default:
			wg.Go(func() { refused[s] = fn(q.shards[s], items) })
		}
	}
	wg.Wait()
	all := slices.Concat(refused...)
	if len(all) == 0 {
		return nil
	}
	slices.SortFunc(all, func(a, b store.Refusal) int { return a.Index - b.Index })
	return &store.PartialError{Refused: all}
}

func refuseAll(refused []store.Refusal, items []int, err error) []store.Refusal {
	for _, i := range items {
		refused = append(refused, store.Refusal{Index: i, Err: err})
	}
	return refused
}
