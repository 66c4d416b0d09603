package admin_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/admin"
	"github.com/fairlane/fairlane/store/redisstore"
)

// BenchmarkPagesOnRedis serves each page with 100,000 waiting tenants and
// 100,000 final failures. Beside the mean it reports the slowest page, and the
// slowest call to Redis of those over a millisecond, by SLOWLOG.
func BenchmarkPagesOnRedis(b *testing.B) {
	const size, batch = 100_000, 500
	server := testserver.NewRedis(b, "--slowlog-log-slower-than", "1000", "--slowlog-max-len", "100000")
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	queue, err := redisstore.NewQueue(b.Context(), redisstore.QueueConfig{Client: client})
	require.NoError(b, err)
	plans, err := qos.NewPlans(planConfig())
	require.NoError(b, err)
	d, err := qos.NewDispatcher(qos.Config{Store: queue, Plans: plans})
	require.NoError(b, err)
	h, err := admin.New(admin.Config{Authorize: allowAll, Queue: queue, Plans: plans, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(b, err)

	msgs := make([]qos.Message, size)
	for i := range msgs {
		msgs[i] = qos.Message{Tenant: fmt.Sprintf("tenant-%06d", i), Kind: "update", Key: "42", Body: bytes.Repeat([]byte("x"), 200)}
	}
	for part := range slices.Chunk(msgs, batch) {
		fail(b, queue, "timeout", part...)
	}
	for part := range slices.Chunk(msgs, batch) {
		require.NoError(b, d.Enqueue(b.Context(), part...))
	}
	s := &site{TB: b, Handler: h}
	tenants, finals := s.api("api/tenants"), s.api("api/finals")
	require.Equal(b, []int{size, size}, []int{tenants.Total, finals.Total})

	measure := func(name string, serve func(*site)) {
		b.Run(name, func(b *testing.B) {
			require.NoError(b, client.SlowLogReset(b.Context()).Err())
			var slowestPage, slowestCall time.Duration
			for b.Loop() {
				began := time.Now()
				serve(&site{TB: b, Handler: h})
				slowestPage = max(slowestPage, time.Since(began))
			}
			calls, err := client.SlowLogGet(b.Context(), -1).Result()
			require.NoError(b, err)
			for _, call := range calls {
				slowestCall = max(slowestCall, call.Duration)
			}
			b.ReportMetric(slowestPage.Seconds()*1000, "max-page-ms")
			b.ReportMetric(slowestCall.Seconds()*1000, "max-redis-ms")
		})
	}
	for _, page := range [][2]string{
		{"tenants", ""},
		{"tenants_next", "?cursor=" + tenants.Next},
		{"tenants_search", "?search=099999"},
		{"finals", "failures"},
		{"finals_next", "failures?cursor=" + finals.Next},
		{"finals_of_a_tenant", "failures?tenant=tenant-099999"},
		{"finals_by_reason", "failures?reason=timeout&since=1h"},
		{"final", "failure?id=" + finals.Finals[0].ID},
		{"confirm", "confirm?action=redrive"},
	} {
		measure(page[0], func(s *site) { s.get(page[1]) })
	}
	measure("export", func(s *site) { s.get("api/finals/export") })
	// Only the first round has anything to redrive: read max-page-ms.
	measure("redrive_all", func(s *site) {
		s.want(http.StatusOK, http.MethodPost, "api/finals/redrive", s.api("api/finals/count").Confirm)
	})
}
