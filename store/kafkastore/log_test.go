package kafkastore

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

// count consumes records, and counts them as done.
func count(tb testing.TB, log *Log) *atomic.Int64 {
	tb.Helper()
	n := new(atomic.Int64)
	background(tb, func(ctx context.Context) error {
		return log.Consume(ctx, func(context.Context, store.Record) (store.Verdict, error) {
			n.Add(1)
			return store.Verdict{}, nil
		})
	})
	return n
}

func eventually(tb testing.TB, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "it never happened")
	}
}

func listed(t *testing.T, log *Log, n int) []store.Final {
	t.Helper()
	var page store.FinalPage
	eventually(t, func() bool {
		var err error
		page, err = log.List(t.Context(), store.FinalQuery{})
		require.NoError(t, err)
		return len(page.Finals) == n
	})
	return page.Finals
}

// alter changes settings of a topic or broker.
func alter(t *testing.T, log *Log, kind sarama.ConfigResourceType, name string, settings map[string]string) {
	t.Helper()
	admin, err := sarama.NewClusterAdminFromClient(log.finals.client)
	require.NoError(t, err)
	entries := map[string]sarama.IncrementalAlterConfigsEntry{}
	for setting, value := range settings {
		entries[setting] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
	}
	require.NoError(t, admin.IncrementalAlterConfig(kind, name, entries, false))
}

func TestStartUpNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	_, err := NewLog(t.Context(), cfg)
	require.ErrorContains(t, err, cfg.Prefix+".requests")
	require.ErrorContains(t, err, "CreateTopics")

	log := newLog(t, cfg)
	require.NoError(t, CreateTopics(t.Context(), cfg), "again")
	for _, bad := range []struct{ topic, name, value, want string }{
		{log.topics.finals, "cleanup.policy", "compact,delete", "compact"},
		{cfg.Prefix + ".requests", "retention.bytes", "1000000", "-1"},
	} {
		alter(t, log, sarama.TopicResource, bad.topic, map[string]string{bad.name: bad.value})
		eventually(t, func() bool {
			err = log.topics.check(log.finals.client)
			return err != nil && strings.Contains(err.Error(), bad.topic)
		})
		require.EqualError(t, err, "topic "+bad.topic+" has "+bad.name+"="+bad.value+", and needs "+bad.want)
		alter(t, log, sarama.TopicResource, bad.topic, map[string]string{bad.name: bad.want})
	}

	for field, cfg := range map[string]Config{
		"Config.Brokers":   {},
		"Config.Prefix":    {Brokers: cfg.Brokers, Prefix: "a b"},
		"Config.Dedicated": {Brokers: cfg.Brokers, Dedicated: map[string]string{"A": ""}},
		"Config.Retention": {Brokers: cfg.Brokers, Retention: time.Hour},
	} {
		_, err := NewLog(t.Context(), cfg)
		assert.ErrorContains(t, err, field)
	}
}

func TestNewLogEndsWithItsContext(t *testing.T) {
	t.Parallel()
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	cfg := Config{Brokers: []string{mute.Addr().String()}}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = NewLog(ctx, cfg)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// The abandoned attempt has sarama's retries to go through. A second one takes
	// as long, so the leak check then sees whether both closed their clients.
	require.NoError(t, mute.Close())
	_, err = NewLog(t.Context(), cfg)
	require.ErrorContains(t, err, cfg.Brokers[0])
}

func TestCloseEndsConsumeAndRefusesCalls(t *testing.T) {
	t.Parallel()
	log := newLog(t, newConfig(t))
	big := request("A", 0)
	big.Message.Body = make([]byte, maxRecord)
	require.ErrorContains(t, log.Append(t.Context(), big), "over the limit")
	require.NoError(t, log.Append(t.Context(), request("A", 1)))
	closed := make(chan error, 1)
	err := log.Consume(t.Context(), func(context.Context, store.Record) (store.Verdict, error) {
		go func() { closed <- log.Close() }()
		return store.Verdict{}, nil
	})
	require.ErrorIs(t, err, errClosed)
	require.NoError(t, <-closed)
	require.ErrorIs(t, log.Append(t.Context(), request("A", 2)), errClosed)
	_, err = log.Count(t.Context(), store.FinalFilter{})
	require.ErrorIs(t, err, errClosed)
}

func TestWhatCannotBeReadIsKeptByteForByte(t *testing.T) {
	t.Parallel()
	log, ctx := newLog(t, newConfig(t)), t.Context()
	later := encodeRecord(request("A", 0))
	later[len(recordMagic)]++
	require.NoError(t, log.send(ctx, log.topics.route("A", later, time.Time{})))
	require.NoError(t, log.send(ctx, log.topics.route("B", []byte(`{"not":"ours"}`), time.Now().Add(time.Second))))
	require.NoError(t, log.Append(ctx, request("A", 1)))
	events := make(chan string, 100)
	replayer, err := redo.NewReplayer(redo.ReplayConfig{
		Log: log, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		Sink:  retry.SinkFunc(func(context.Context, retry.Final) error { t.Error("the sink got it"); return nil }),
		Hooks: redo.Hooks{Observe: func(_ context.Context, e redo.Report) { events <- e.Tenant + " " + string(e.Outcome) + " " + e.Reason }},
	})
	require.NoError(t, err)
	background(t, replayer.Run)
	eventually(t, func() bool { return len(events) >= 3 })
	require.ElementsMatch(t, []string{"A done ", "A final unreadable", "B final unreadable"}, []string{<-events, <-events, <-events})

	byTenant := map[string]store.Final{}
	for _, f := range listed(t, log, 2) {
		require.Equal(t, "unreadable", f.Reason)
		byTenant[f.Message.Tenant] = f
	}
	require.Contains(t, byTenant["A"].Error, "later version")
	require.Contains(t, byTenant["B"].Error, "delay-500ms partition")
	_, err = log.Redrive(ctx, byTenant["A"].ID)
	require.NoError(t, err)
	_, err = log.Discard(ctx, byTenant["B"].ID)
	require.NoError(t, err)
	require.Equal(t, later, listed(t, log, 1)[0].Message.Body)
}

func TestAFinalFailureOfALaterVersionIsLeftUntouched(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	log, ctx := newLog(t, cfg), t.Context()
	later := encodeFinal(fixtureFinal)
	later[len(finalMagic)]++
	require.NoError(t, log.send(ctx, &sarama.ProducerMessage{Topic: log.topics.finals, Key: sarama.StringEncoder("later"), Value: sarama.ByteEncoder(later)}))
	require.NoError(t, log.fail(ctx, "ours", fixtureFinal))
	other := newLog(t, cfg) // as in another process
	listed(t, other, 2)
	_, err := log.Discard(ctx, "ours", "later")
	require.ErrorIs(t, err, store.ErrVersion)
	_, err = log.Redrive(ctx, "later")
	require.ErrorIs(t, err, store.ErrVersion)
	_, err = log.Discard(ctx, "ours")
	require.NoError(t, err)
	require.Equal(t, later, listed(t, other, 1)[0].Message.Body)
}

func TestATenantWithTopicsOfItsOwn(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	cfg.Dedicated = map[string]string{"big tenant": "big"}
	log := newLog(t, cfg)
	rec := request("big tenant", 1)
	rec.Due = time.Now().Add(time.Second)
	fill(t, log, 1, func(int) store.Record { return rec })
	require.NoError(t, log.Append(t.Context(), request("A", 2)))
	done := count(t, log)
	eventually(t, func() bool { return done.Load() == 2 })
	require.EqualValues(t, 2, appends(t, log, cfg.Prefix+".big.requests", cfg.Prefix+".big.delay-500ms"))
	require.EqualValues(t, 3, appends(t, log, log.topics.all()...))
}

// A flood is a tenant's backlog on one partition, of one of these kinds.
type flood struct {
	due       time.Duration
	takes     time.Duration
	throttled bool
}

var floods = map[string]flood{"not due": {due: time.Hour}, "over its rate": {throttled: true}, "slow": {takes: 100 * time.Millisecond}}

// passFlood appends n records of a flood, then starts a replayer and appends one
// of another tenant. It returns how late that one is replayed, and how many of
// the flood's were before it.
func passFlood(tb testing.TB, f flood, n int) (late time.Duration, before int64) {
	tb.Helper()
	cfg := newConfig(tb)
	cfg.Partitions = 1
	log := newLog(tb, cfg)
	var flooded atomic.Int64
	ready, served := make(chan struct{}), make(chan time.Time, 10)
	replayer, err := redo.NewReplayer(redo.ReplayConfig{
		Log: log,
		Admit: func(_ context.Context, tenant string) (bool, time.Duration) {
			return tenant != "flood" || !f.throttled, 100 * time.Millisecond
		},
		Prepare: func(r *http.Request, tenant string) (*http.Request, error) {
			r.Host = tenant
			return r, nil
		},
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.Host == "quiet" {
				served <- time.Now()
				return
			}
			time.Sleep(f.takes)
			flooded.Add(1)
		}),
		// Holds the flood back until all of it is ahead of the quiet record.
		Tier: func(ctx context.Context, tenant string) string {
			if tenant == "flood" {
				select {
				case <-ready:
				case <-ctx.Done():
				}
			}
			return ""
		},
	})
	require.NoError(tb, err)
	defer background(tb, replayer.Run)()
	replay := func(appended func()) time.Duration {
		rec := request("quiet", 0)
		rec.Due = time.Now()
		require.NoError(tb, log.Append(tb.Context(), rec))
		appended()
		select {
		case at := <-served:
			return at.Sub(rec.Due)
		case <-time.After(patience):
			tb.Fatal("the quiet tenant's record was never replayed")
			return 0
		}
	}
	replay(func() {}) // the group has formed
	fill(tb, log, n, func(i int) store.Record {
		rec := request("flood", i)
		if f.due > 0 { // as Capture appends it, with the wait still to be decided
			rec.Failure = &store.Failure{Time: time.Now(), Wait: f.due}
		}
		return rec
	})
	return replay(func() { close(ready) }), flooded.Load()
}

func TestAnotherTenantsRecordPassesAFlood(t *testing.T) {
	t.Parallel()
	for name, f := range floods {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, before := passFlood(t, f, 5*maxRecords)
			require.Less(t, before, int64(2*maxRecords))
		})
	}
}

// failAll makes n final failures.
func failAll(tb testing.TB, log *Log, n int) {
	tb.Helper()
	msgs := make([]*sarama.ProducerMessage, n)
	for i := range msgs {
		final := store.Final{Message: request(strconv.Itoa(i%1000), i).Message, Reason: "http_500", Time: time.Now()}
		msgs[i] = &sarama.ProducerMessage{
			Topic: log.topics.finals, Key: sarama.StringEncoder(strconv.Itoa(i)), Value: sarama.ByteEncoder(encodeFinal(storedFinal{Final: final})),
		}
	}
	require.NoError(tb, log.send(tb.Context(), msgs...))
}

// redriveAll goes page by page, as an operator's tool does.
func redriveAll(tb testing.TB, log *Log) (total int) {
	tb.Helper()
	for q := (store.FinalQuery{Limit: 500}); ; {
		page, err := log.List(tb.Context(), q)
		require.NoError(tb, err)
		var ids []string
		for _, f := range page.Finals {
			ids = append(ids, f.ID)
		}
		n, err := log.Redrive(tb.Context(), ids...)
		require.NoError(tb, err)
		if total, q.Cursor = total+n, page.Next; page.Next == "" {
			return total
		}
	}
}

func TestManyFinalFailuresAreAllRedriven(t *testing.T) {
	t.Parallel()
	const n = 6000 // more than one fetch
	log := newLog(t, newConfig(t))
	failAll(t, log, n)
	require.Equal(t, n, redriveAll(t, log))
	require.EqualValues(t, n, appends(t, log, log.topics.requests()...))
	listed(t, log, 0)
}

func TestFinalFailuresAreReadAfterCompaction(t *testing.T) {
	t.Parallel()
	const n = 3000
	cfg := newConfig(t)
	log, ctx := newLog(t, cfg), t.Context()
	failAll(t, log, n)
	var ids []string
	for i := range n {
		if i%1000 != 500 {
			ids = append(ids, strconv.Itoa(i))
		}
	}
	_, err := log.Discard(ctx, ids...)
	require.NoError(t, err)
	want := listed(t, log, 3)

	alter(t, log, sarama.BrokerResource, "1", map[string]string{"log.cleaner.backoff.ms": "100"})
	alter(t, log, sarama.TopicResource, log.topics.finals,
		map[string]string{"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"})
	eventually(t, func() bool { // until the deletions too are gone; Kafka compacts only as segments are added
		require.NoError(t, log.send(ctx, &sarama.ProducerMessage{Topic: log.topics.finals, Key: sarama.StringEncoder("none")}))
		sleep(ctx, 100*time.Millisecond)
		got, err := log.finals.fetch(ctx, sarama.OffsetOldest, 8<<20)
		require.NoError(t, err)
		return got.next > 2*n-3 && len(got.messages) < 100
	})

	require.Equal(t, want, listed(t, log, 3), "from an index made before")
	other := newLog(t, cfg)
	require.Equal(t, want, listed(t, other, 3), "from one made after")
	require.Equal(t, 3, redriveAll(t, other))
	listed(t, log, 0)
}
