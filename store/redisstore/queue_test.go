package redisstore

import (
	"crypto/rand"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testserver.Main(m)) }

// dial returns a client of one server, or of a cluster if given several.
func dial(tb testing.TB, addrs ...string) redis.UniversalClient {
	tb.Helper()
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// emptyQueue returns a queue under a prefix of its own.
func emptyQueue(tb testing.TB, client redis.UniversalClient, shards int) *Queue {
	tb.Helper()
	q, err := NewQueue(tb.Context(), QueueConfig{Client: client, Prefix: rand.Text()[:10], Shards: shards})
	require.NoError(tb, err)
	return q
}

func TestQueue(t *testing.T) {
	client := dial(t, testserver.SharedRedis(t).Addr)
	storetest.Queue(t, storetest.QueueConfig{New: func(t *testing.T) storetest.QueueStore { return emptyQueue(t, client, 1) }})
}

func TestQueueOnCluster(t *testing.T) {
	client := dial(t, testserver.SharedRedisCluster(t).Addrs...)
	storetest.Queue(t, storetest.QueueConfig{
		New:     func(t *testing.T) storetest.QueueStore { return emptyQueue(t, client, 6) },
		Sharded: true,
	})
}
