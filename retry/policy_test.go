package retry_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fairlane/fairlane/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBackoffGrowsToMaxAndThenStops(t *testing.T) {
	b := retry.Backoff{Retries: 5, Initial: time.Second, Max: 10 * time.Second}
	var waits []time.Duration
	for attempt := 1; attempt < 100; attempt++ {
		wait, again := b.Next(retry.Failure{Attempt: attempt})
		if !again {
			break
		}
		waits = append(waits, wait/time.Second)
	}
	assert.Equal(t, []time.Duration{1, 2, 4, 8, 10}, waits)
}

func TestBackoffDoesNotOverflow(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 0: retry.MaxWait, math.MaxInt64: math.MaxInt64} {
		wait, again := retry.Backoff{Retries: math.MaxInt, Initial: time.Second, Max: limit}.Next(retry.Failure{Attempt: 10_000})
		assert.True(t, again)
		assert.Equal(t, want, wait)
	}
}

func TestJitterOnlyShortensAWait(t *testing.T) {
	b := retry.Backoff{Retries: 1, Initial: time.Second, Max: time.Second, Jitter: 0.25}
	seen := map[time.Duration]bool{}
	for range 200 {
		wait, _ := b.Next(retry.Failure{Attempt: 1})
		assert.InDelta(t, 875*time.Millisecond, wait, float64(125*time.Millisecond))
		seen[wait] = true
	}
	assert.Greater(t, len(seen), 100)
}

func TestABadBackoffIsRefusedByField(t *testing.T) {
	for field, b := range map[string]retry.Backoff{
		"Retries": {Retries: -1}, "Initial": {Initial: -1}, "Max": {Max: -1}, "Factor": {Factor: math.NaN()}, "Jitter": {Jitter: 2},
	} {
		_, err := retry.New(retry.Config{Policy: b})
		assert.ErrorContains(t, err, field)
		_, err = retry.NewTable(retry.Rule{Policy: &b})
		assert.ErrorContains(t, err, field)
	}
}

func waits(d time.Duration) retry.Policy { return retry.Backoff{Retries: 1, Initial: d} }

func TestTableTakesTheFirstMatch(t *testing.T) {
	table, err := retry.NewTable(
		retry.Rule{Reason: "timeout", Tier: "vip", Policy: waits(1)},
		retry.Rule{Kind: "delete", Policy: waits(2)},
		retry.Rule{Reason: "timeout", Policy: waits(3)},
	)
	require.NoError(t, err)
	for f, want := range map[retry.Failure]time.Duration{
		{Reason: "timeout", Tier: "vip", Kind: "delete"}:   1,
		{Reason: "timeout", Tier: "trial", Kind: "delete"}: 2,
		{Reason: "timeout", Tier: "trial"}:                 3,
		{Reason: "error", Tier: "vip"}:                     0,
	} {
		wait, again := table.Next(f)
		assert.Equal(t, want, wait, "%+v", f)
		assert.Equal(t, want > 0, again, "%+v", f)
	}
}

func TestTableRefusesARuleThatCannotWork(t *testing.T) {
	_, err := retry.NewTable(retry.Rule{Tier: "vip", Policy: waits(1)}, retry.Rule{Tier: "vip", Kind: "put", Policy: waits(1)})
	assert.ErrorContains(t, err, "rule 2 can never match: rule 1")
	_, err = retry.NewTable(retry.Rule{Tier: "vip"})
	assert.ErrorContains(t, err, "rule 1 has no Policy")
}
