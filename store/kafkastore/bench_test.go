//go:build unix

package kafkastore

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/store"
)

// A stopwatch times n records, from the first to the last.
type stopwatch struct {
	n          int64
	seen       atomic.Int64
	start, end atomic.Int64
	done       chan struct{}
}

func (s *stopwatch) tick() {
	switch s.seen.Add(1) {
	case 1:
		s.start.Store(time.Now().UnixNano())
	case s.n:
		s.end.Store(time.Now().UnixNano())
		close(s.done)
	}
}

func (s *stopwatch) rate() float64 {
	<-s.done
	return float64(s.n) / time.Duration(s.end.Load()-s.start.Load()).Seconds()
}

// bare is a consumer group that only marks its records.
type bare struct{ *stopwatch }

func (bare) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (bare) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (b bare) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for msg := range claim.Messages() {
		session.MarkMessage(msg, "")
		b.tick()
	}
	return nil
}

func bareRate(b *testing.B, log *Log, n int64) float64 {
	b.Helper()
	settings := sarama.NewConfig()
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(log.cfg.Brokers, rand.Text(), settings)
	require.NoError(b, err)
	defer group.Close()
	watch := &stopwatch{n: n, done: make(chan struct{})}
	defer background(b, func(ctx context.Context) error { return group.Consume(ctx, log.topics.requests(), bare{watch}) })()
	return watch.rate()
}

// BenchmarkReplay compares a replayer of due 1 KiB records, whose handler does
// nothing, with a bare consumer group on the same topic. It gives the medians.
func BenchmarkReplay(b *testing.B) {
	const n = 200_000
	var bares, replays []float64
	for b.Loop() {
		cfg := newConfig(b)
		cfg.Partitions = 0
		log := newLog(b, cfg)
		fill(b, log, n, func(i int) store.Record { return request(strconv.Itoa(i%100), i) })
		bareRate(b, log, n) // warms the broker
		bares = append(bares, bareRate(b, log, n))

		watch := &stopwatch{n: n, done: make(chan struct{})}
		replayer, err := redo.NewReplayer(redo.ReplayConfig{
			Log: log, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { watch.tick() }),
		})
		require.NoError(b, err)
		stop := background(b, replayer.Run)
		replays = append(replays, watch.rate())
		stop()
	}
	slices.Sort(bares)
	slices.Sort(replays)
	b.ReportMetric(bares[len(bares)/2], "bare/s")
	b.ReportMetric(replays[len(bares)/2], "replays/s")
	b.ReportMetric(replays[len(bares)/2]/bares[len(bares)/2], "ratio")
}

// BenchmarkFlood gives the latest that a tenant's record is replayed behind
// 10,000 of another's.
func BenchmarkFlood(b *testing.B) {
	for name, f := range floods {
		b.Run(name, func(b *testing.B) {
			var worst time.Duration
			for b.Loop() {
				late, _ := passFlood(b, f, 10_000)
				worst = max(worst, late)
			}
			b.ReportMetric(worst.Seconds()*1000, "ms-late")
		})
	}
}

// BenchmarkWaiting gives what a consumer costs while 1,000 records are due in an
// hour.
func BenchmarkWaiting(b *testing.B) {
	const n, span = 1000, 5 * time.Second
	log := newLog(b, newConfig(b))
	fill(b, log, n, func(i int) store.Record {
		rec := request(strconv.Itoa(i), i)
		rec.Due = time.Now().Add(time.Hour)
		return rec
	})
	count(b, log)
	time.Sleep(3 * time.Second) // for the groups to form
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		time.Sleep(span)
	}
	b.ReportMetric(100*float64(cpu()-before)/float64(b.Elapsed()), "%core")
	b.ReportMetric(float64(appends(b, log, log.topics.all()...))/n, "appends/record")
}

// BenchmarkFinals gives the cost of an operator's calls on 50,000 final failures.
func BenchmarkFinals(b *testing.B) {
	const n = 50_000
	for b.Loop() {
		log := newLog(b, newConfig(b))
		failAll(b, log, n)
		timed := func(unit string, fn func()) {
			start := time.Now()
			fn()
			b.ReportMetric(time.Since(start).Seconds()*1000, unit)
		}
		list := func(filter store.FinalFilter, want int) func() {
			return func() {
				page, err := log.List(b.Context(), store.FinalQuery{Filter: filter})
				require.NoError(b, err)
				require.Len(b, page.Finals, want)
			}
		}
		timed("ms-first-page", list(store.FinalFilter{}, 100))
		timed("ms-page", list(store.FinalFilter{}, 100))
		timed("ms-scattered-page", list(store.FinalFilter{Tenant: "7"}, n/1000))
		timed("ms-redrive-all", func() { require.Equal(b, n, redriveAll(b, log)) })
	}
}
