package redo_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

func returns(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func decide(err error) retry.Decision {
	engine, _ := retry.New(retry.Config{})
	return engine.Decide(retry.Failure{Attempt: 1, Err: err})
}

// olderWrite says what the guard makes of an older write to each resource.
func olderWrite(t *testing.T, guard *redo.Guard, resources ...string) string {
	var fates []string
	for _, resource := range resources {
		switch err := guard.Apply(stamped(t, -time.Hour), "A", resource, returns(nil)); {
		case err == nil:
			fates = append(fates, "written")
		case errors.Is(err, redo.ErrStale):
			fates = append(fates, "stale")
		default:
			require.True(t, decide(err).Again)
			fates = append(fates, decide(err).Reason)
		}
	}
	return strings.Join(fates, " ")
}

func TestWhatAWritesErrorMeansForOlderWrites(t *testing.T) {
	rejected := retry.Permanent(errDown)
	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"none":                 {nil, "stale stale"},
		"an empty BatchError":  {redo.BatchError{}, "stale stale"},
		"a plain one":          {errDown, "behind behind"},
		"a permanent one":      {rejected, "written written"},
		"one resource's":       {fmt.Errorf("bulk: %w", redo.BatchError{"a": errDown}), "behind stale"},
		"one of each":          {redo.BatchError{"a": rejected, "b": errDown}, "written behind"},
		"a permanent batch":    {retry.Permanent(redo.BatchError{"a": errDown}), "written stale"},
		"an unknown resource":  {redo.BatchError{"A": errDown}, "behind behind"},
		"joined with a plain":  {errors.Join(redo.BatchError{"a": errDown}, errDown), "behind behind"},
		"permanent in part":    {errors.Join(rejected, errDown), "behind behind"},
		"permanent in all":     {errors.Join(rejected, rejected), "written written"},
		"a permanent join":     {retry.Permanent(errors.Join(errDown, errDown)), "written written"},
		"stale for some other": {redo.ErrStale, "behind behind"},
	} {
		t.Run(name, func(t *testing.T) {
			guard := newGuard(t, redo.GuardConfig{})
			err := guard.ApplyAll(stamped(t, 0), "A", []string{"a", "b", "a"}, func(_ context.Context, fresh []string) error {
				assert.Equal(t, []string{"a", "b"}, fresh)
				clear(fresh)
				return c.err
			})
			require.Equal(t, c.want == "stale stale", err == nil)
			require.Equal(t, c.want, olderWrite(t, guard, "a", "b"))
		})
	}
}

func TestABatchReportsWhatWasRefused(t *testing.T) {
	guard := newGuard(t, redo.GuardConfig{})
	require.NoError(t, guard.Apply(stamped(t, time.Hour), "A", "stale", returns(nil)))
	require.Panics(t, func() {
		_ = guard.Apply(stamped(t, time.Hour), "A", "behind", func(context.Context) error { panic("boom") })
	})
	err := guard.ApplyAll(stamped(t, 0), "A", []string{"stale", "behind", "fails", "fresh"}, func(_ context.Context, fresh []string) error {
		assert.Equal(t, []string{"fails", "fresh"}, fresh)
		return redo.BatchError{"fails": retry.Permanent(errDown)}
	})
	named, _ := errors.AsType[redo.BatchError](err)
	require.Len(t, named, 2)
	require.ErrorIs(t, named["fails"], errDown)
	require.Equal(t, redo.ReasonBehind, decide(err).Reason)
	require.True(t, decide(err).Again)
}

func TestTheGuardRefusesWhatItCannotOrder(t *testing.T) {
	guard, ctx := newGuard(t, redo.GuardConfig{Keep: time.Hour}), stamped(t, 0)
	never := func(context.Context) error { t.Error("it was written"); return nil }
	require.ErrorIs(t, guard.Apply(stamped(t, -2*time.Hour), "A", "r", never), redo.ErrTooOld)
	for want, err := range map[string]error{
		"no stamp":                guard.Apply(t.Context(), "A", "r", never),
		"tenant is empty":         guard.Apply(ctx, "", "r", never),
		"tenant is over 256":      guard.Apply(ctx, strings.Repeat("A", 257), "r", never),
		"resource 0 is over 1024": guard.Apply(ctx, "A", strings.Repeat("r", 1025), never),
		"limit of 10000":          guard.ApplyAll(ctx, "A", make([]string, 10_001), nil),
	} {
		assert.ErrorContains(t, err, want)
		assert.True(t, retry.IsPermanent(err))
	}
	require.NoError(t, guard.ApplyAll(ctx, "A", nil, nil))
	require.NoError(t, guard.Apply(ctx, strings.Repeat("A", 256), strings.Repeat("r", 1024), returns(nil)))
}

func TestANewerWriteWaitsForALongOneAndWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard, value := newGuard(t, redo.GuardConfig{}), ""
		go func() {
			assert.NoError(t, guard.Apply(stamped(t, -time.Second), "A", "r", func(ctx context.Context) error {
				time.Sleep(52 * time.Second) // five holds
				value = "old"
				return ctx.Err()
			}))
		}()
		time.Sleep(45 * time.Second)
		newer := func(context.Context) error { value = "new"; return nil }
		d := decide(guard.Apply(stamped(t, 0), "A", "r", newer))
		require.Equal(t, retry.Decision{Again: true, Wait: time.Second, Postponed: true, Reason: redo.ReasonBusy}, d)
		require.NoError(t, guard.Apply(stamped(t, 0), "A", "r", newer))
		require.Equal(t, "new", value)
	})
}

// A lossyLedger applies calls and loses their answers.
type lossyLedger struct {
	store.Ledger
	acquire, renew, release error
}

func (l *lossyLedger) Acquire(ctx context.Context, h store.Hold) ([]store.Standing, error) {
	standings, err := l.Ledger.Acquire(ctx, h)
	return standings, errors.Join(err, l.acquire)
}

func (l *lossyLedger) Renew(ctx context.Context, h store.Hold) error {
	return errors.Join(l.Ledger.Renew(ctx, h), l.renew)
}

func (l *lossyLedger) Release(ctx context.Context, h store.Hold, effects []store.Effect) error {
	return errors.Join(l.Ledger.Release(ctx, h, effects), l.release)
}

func TestAWriteIsCancelledOnceItsHoldIsInDoubt(t *testing.T) {
	for renew, want := range map[error]time.Duration{errDown: 10 * time.Second, store.ErrLeaseLost: 2500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			guard, start := newGuard(t, redo.GuardConfig{Ledger: &lossyLedger{Ledger: memstore.NewLedger(), renew: renew}}), time.Now()
			err := guard.Apply(stamped(t, 0), "A", "r", func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) })
			require.ErrorContains(t, err, "hold on the resource is lost")
			require.Equal(t, want, time.Since(start))
		})
	}
}

func TestALedgerThatLosesAnswers(t *testing.T) {
	ledger := &lossyLedger{Ledger: memstore.NewLedger(), acquire: errDown, release: errDown}
	guard := newGuard(t, redo.GuardConfig{Ledger: ledger})
	err := guard.Apply(stamped(t, 0), "A", "r", func(context.Context) error { t.Error("it was written"); return nil })
	require.ErrorIs(t, err, errDown)
	ledger.acquire = nil
	require.Equal(t, "written", olderWrite(t, guard, "r"))
}
