package qos_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

func TestOneBadMessageIsRetriedAndThenKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Retry: retry.Backoff{Retries: 2, Initial: time.Second}})
		for _, tenant := range []string{"A01", "A02"} {
			for i := 1; i <= 3; i++ {
				id := fmt.Sprint(tenant, "-", i)
				s.put(qos.Message{Tenant: tenant, ID: id, Body: []byte("body of " + id)})
			}
		}
		s.play(time.Minute, func(_ context.Context, m qos.Message) error {
			if m.ID == "A01-2" {
				return errBroken
			}
			return nil
		})
		assert.ElementsMatch(t, []string{
			"A01-1#1 done", "A01-3#1 done", "A02-1#1 done", "A02-2#1 done", "A02-3#1 done",
			"A01-2#1 retried", "A01-2#2 retried", "A01-2#3 final",
		}, s.story())
		require.Len(t, s.finals(), 1)
		f := s.finals()[0]
		assert.Equal(t, []string{"body of A01-2", "broken", "error"}, []string{string(f.Message.Body), f.Error, f.Reason})
		assert.Equal(t, 3*time.Second, f.Time.Sub(s.began))
	})
}

func TestThePolicySeesTheWholeFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []retry.Failure
		s := newScene(t, qos.Config{Retry: retry.PolicyFunc(func(f retry.Failure) (time.Duration, bool) {
			seen = append(seen, f)
			return time.Second, f.Attempt < 2
		})})
		s.put(qos.Message{Tenant: "vip", Kind: "delete", ID: "m"})
		busy, calls := retry.Because("busy", errBroken), 0
		s.play(time.Hour, func(context.Context, qos.Message) error {
			if calls++; calls == 2 {
				return retry.Postpone(time.Minute, errBroken)
			}
			return busy
		})
		assert.Equal(t, []string{"m#1 retried", "m#2 postponed", "m#2 final"}, s.story())
		assert.Equal(t, retry.Failure{Tenant: "vip", Tier: "vip", Kind: "delete", Reason: "busy", Attempt: 2, Age: 61 * time.Second, Err: busy}, seen[1])
	})
}

func TestAHandlerThatGoesWrongFailsOnlyItsMessage(t *testing.T) {
	for name, c := range map[string]struct {
		handle       qos.Handler
		reason, text string
	}{
		"panic":   {func(context.Context, qos.Message) error { panic("oops") }, "panic", "panic: oops"},
		"Goexit":  {func(context.Context, qos.Message) error { runtime.Goexit(); return nil }, "panic", "Goexit"},
		"timeout": {untilCancelled, "timeout", "deadline exceeded"},
		"timeout hidden in another error": {func(ctx context.Context, _ qos.Message) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			return errBroken
		}, "timeout", "broken"},
		"10 MB that are not text": {func(context.Context, qos.Message) error {
			return errors.New(strings.Repeat("a\xff", 5<<20))
		}, "error", "a\uFFFD"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, qos.Config{Workers: 1, Timeout: time.Second, Retry: retry.Backoff{}})
				s.put(qos.Message{Tenant: "a", ID: "bad"}, qos.Message{Tenant: "a", ID: "good"})
				s.play(2*time.Second, func(ctx context.Context, m qos.Message) error {
					if m.ID == "good" {
						return ctx.Err()
					}
					return c.handle(ctx, m)
				})
				assert.Equal(t, []string{"bad#1 final", "good#1 done"}, s.story())
				f := s.finals()[0]
				assert.Equal(t, c.reason, f.Reason)
				assert.Contains(t, f.Error, c.text)
				assert.True(t, utf8.ValidString(f.Error) && len(f.Error) <= 4096)
			})
		})
	}
}

func TestAFinalFailureGoesToTheSinkOrElseTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var taken []retry.Job
		s := newScene(t, qos.Config{Workers: 1, Sink: retry.SinkFunc(func(ctx context.Context, f retry.Final) error {
			switch f.Job.ID {
			case "refused":
				return errBroken
			case "panics":
				panic("oops")
			case "hangs":
				<-ctx.Done()
				return ctx.Err()
			}
			taken = append(taken, f.Job)
			return nil
		})})
		for _, id := range []string{"refused", "panics", "hangs", "taken"} {
			s.put(qos.Message{Tenant: "a", ID: id, Kind: "put", Key: "k", Stamp: 7, Body: []byte("x")})
		}
		s.play(time.Minute, func(context.Context, qos.Message) error { return retry.Permanent(errBroken) })
		assert.Equal(t, []retry.Job{{ID: "taken", Tenant: "a", Tier: "trial", Kind: "put", Key: "k", Stamp: 7, Body: []byte("x")}}, taken)
		assert.Len(t, s.finals(), 3)
	})
}

func TestShutdownFinishesOrHandsBackWithNoAttemptUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Workers: 2, Retry: retry.Backoff{}})
		s.put(qos.Message{Tenant: "a", ID: "short"}, qos.Message{Tenant: "a", ID: "long"}, qos.Message{Tenant: "a", ID: "waiting"})
		s.play(time.Second, func(ctx context.Context, m qos.Message) error {
			if m.ID == "long" {
				return untilCancelled(ctx, m)
			}
			time.Sleep(3 * time.Second)
			return ctx.Err()
		})
		assert.Equal(t, 6*time.Second, time.Since(s.began), "one second, and the grace period")
		assert.Equal(t, []string{"short#1 done", "long#1 interrupted"}, s.story())
		s.play(time.Millisecond, taking(0))
		assert.ElementsMatch(t, []string{"long#1 done", "waiting#1 done"}, s.story()[2:])
	})
}

func TestAnUpdateReachesABacklogAtRateZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{Plans: newPlans(t, twoTiers(closed))})
		listener := newScene(t, qos.Config{Store: s.queue, Plans: newPlans(t, twoTiers(closed))})
		defer s.start(taking(0))()
		s.flood("a", 100)
		time.Sleep(time.Hour)
		assert.Empty(t, s.of("a"))

		cfg := atRate(qos.PerSecond(10))
		cfg.Revision = 1
		require.NoError(t, s.plans.Update(cfg))
		time.Sleep(time.Second)
		require.NoError(t, listener.plans.Update(twoTiers(closed))) // later, but of a lower revision
		listener.flood("a", 1)
		listener.flood("new", 1)
		time.Sleep(1050 * time.Millisecond)
		assert.Len(t, s.of("a"), 20, "the new rate, and no burst")
		assert.Len(t, s.of("new"), 1)
	})
}

func TestIdleTenantsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := memstore.NewQueue()
		d, err := qos.NewDispatcher(qos.Config{Store: queue, Plans: newPlans(t, atRate(qos.PerSecond(10)))})
		require.NoError(t, err)
		defer background(t, func(ctx context.Context) error { return d.Run(ctx, taking(0)) })()
		before := liveHeap()
		for i := range 30_000 {
			require.NoError(t, d.Enqueue(t.Context(), qos.Message{Tenant: fmt.Sprint(i), Key: "k"}))
		}
		synctest.Wait()
		grown := liveHeap() - before
		time.Sleep(62 * time.Second)
		left := liveHeap() - before
		t.Logf("%.0f bytes while remembered, %.0f after", grown, left)
		assert.Less(t, left, grown/50)
		page, err := queue.Tenants(t.Context(), store.TenantQuery{})
		require.NoError(t, err)
		assert.Zero(t, page.Total)
	})
}

func TestABadConfigNamesItsField(t *testing.T) {
	for field, spoil := range map[string]func(*qos.Config){
		"Store":    func(c *qos.Config) { c.Store = nil },
		"Plans":    func(c *qos.Config) { c.Plans = nil },
		"Workers":  func(c *qos.Config) { c.Workers = -1 },
		"Headroom": func(c *qos.Config) { c.Headroom = 16 },
		"Timeout":  func(c *qos.Config) { c.Timeout = -time.Second },
		"Lease":    func(c *qos.Config) { c.Lease = 6 },
		"Retry":    func(c *qos.Config) { c.Retry = retry.Backoff{Jitter: 3} },
	} {
		cfg := qos.Config{Store: memstore.NewQueue(), Plans: newPlans(t, twoTiers(qos.Limits{}))}
		spoil(&cfg)
		_, err := qos.NewDispatcher(cfg)
		assert.ErrorContains(t, err, "Config."+field)
	}
}

func TestADispatcherRunsOnceAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, qos.Config{})
		defer s.start(taking(0))()
		synctest.Wait()
		assert.ErrorContains(t, s.Run(t.Context(), taking(0)), "already running")
	})
}
