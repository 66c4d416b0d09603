package qos_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

func (s *scene) startBatches(cfg qos.BatchConfig, h qos.BatchHandler) (stop func()) {
	return background(s.t, func(ctx context.Context) error { return s.RunBatch(ctx, cfg, h) })
}

// bulk is a batch handler that succeeds after d.
func bulk(d time.Duration) qos.BatchHandler {
	return func(context.Context, []qos.Message) []error {
		time.Sleep(d)
		return nil
	}
}

func TestOnlyTheFailedMessagesOfABatchAreRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{})
		s.put(qos.Message{Tenant: "a", ID: "good"}, qos.Message{Tenant: "a", ID: "flaky"}, qos.Message{Tenant: "a", ID: "bad"})
		defer s.startBatches(qos.BatchConfig{Size: 10}, func(_ context.Context, msgs []qos.Message) []error {
			if len(msgs) == 3 {
				return []error{nil, errBroken, retry.Permanent(errBroken)}
			}
			return nil
		})()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"good#1 done", "flaky#1 retried", "bad#1 final", "flaky#2 done"}, s.story())
	})
}

func TestTheWrongNumberOfAnswersFailsTheBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Retry: retry.Backoff{}})
		s.flood("a", 3)
		defer s.startBatches(qos.BatchConfig{Size: 10}, func(context.Context, []qos.Message) []error { return []error{nil} })()
		synctest.Wait()
		assert.Len(t, s.finals(), 3)
		assert.Contains(t, s.finals()[0].Error, "1 answers for 3 messages")
	})
}

func TestOneErrorStandsForTheWholeBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{})
		s.put(qos.Message{Tenant: "a", ID: "1"}, qos.Message{Tenant: "a", ID: "2"})
		defer s.startBatches(qos.BatchConfig{Size: 10}, func(context.Context, []qos.Message) []error {
			return []error{qos.Unavailable(errBroken)}
		})()
		synctest.Wait()
		assert.Equal(t, []string{"1#1 unavailable", "2#1 unavailable"}, s.story())
	})
}

func TestABatchWaitsNoLongerThanItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{})
		s.flood("flood", 50_000)
		defer s.startBatches(qos.BatchConfig{Size: 50, Wait: 100 * time.Millisecond}, bulk(20*time.Millisecond))()
		for range 10 {
			s.flood("quiet", 1)
			time.Sleep(45 * time.Millisecond)
		}
		time.Sleep(200 * time.Millisecond)
		quiet := s.of("quiet")
		assert.Len(t, quiet, 10)
		assert.Equal(t, 3, quiet[0].Batch)
		for _, a := range quiet {
			assert.LessOrEqual(t, a.Waited, 120*time.Millisecond, "the wait, and one batch until a worker is free")
		}
	})
}

func TestABatchIsChargedItsTimeAndATokenAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := twoTiers(qos.Limits{})
		cfg.Tenants["throttled"] = qos.Tenant{Tier: "vip", Limits: qos.Limits{Rate: qos.PerSecond(10)}}
		s := newScene(t, qos.Config{Workers: 1, Plans: newPlans(t, cfg)})
		s.flood("wide", 5000)
		s.flood("throttled", 5000)
		for range 500 {
			s.put(qos.Message{Tenant: "narrow", Key: "one at a time"})
		}
		stop := s.startBatches(qos.BatchConfig{Size: 20, Wait: time.Second}, bulk(10*time.Millisecond))
		time.Sleep(3500 * time.Millisecond)
		stop()
		assert.InDelta(t, len(s.of("narrow")), len(s.of("wide"))/20, 3)
		assert.Len(t, s.of("throttled"), 40)
	})
}

func TestLatestWinsMakesFewCallsForManyChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{LatestWins: true})
		var last [10]atomic.Value
		defer s.start(func(_ context.Context, m qos.Message) error {
			time.Sleep(time.Millisecond)
			last[m.Key[0]-'0'].Store(m.ID)
			return nil
		})()
		for i := range 10_000 {
			s.put(qos.Message{Tenant: "a", Key: fmt.Sprint(i % 10), ID: fmt.Sprint(i)})
		}
		time.Sleep(time.Second)
		t.Logf("%d calls", len(s.of("a")))
		assert.LessOrEqual(t, len(s.of("a")), 20)
		for key := range last {
			assert.Equal(t, fmt.Sprint(9990+key), last[key].Load())
		}
	})
}
