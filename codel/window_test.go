package codel

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPrefetch(t *testing.T) {
	for _, tc := range []struct {
		roundTrip, handling time.Duration
		want                int
	}{
		{100 * ms, 4 * ms, 26},
		{200 * ms, 4 * ms, 51},
		{100 * ms, 40 * ms, 4},
		{ms, time.Hour, 2},
		{0, ms, 1},
		{-ms, ms, 1},
		{ms, 0, 1},
		{math.MaxInt64, 1, 65535},
	} {
		assert.Equal(t, tc.want, Prefetch(tc.roundTrip, tc.handling), "%+v", tc)
	}
}

func TestSizeBuffersNothingThatWouldOnlyWait(t *testing.T) {
	z := sizer{workers: 1, min: 1, max: 1000, target: time.Hour}
	assert.Equal(t, 1, z.size(ms, pace{mean: time.Second}, 1), "a round trip is nothing beside this handler")
	assert.Equal(t, 2, z.size(100*ms, pace{mean: time.Second}, 1))
	z.target = 100 * ms
	assert.Equal(t, 1, z.size(100*ms, pace{mean: time.Second}, 1), "a second message would always be overdue")
}

func TestSizerResizesAtMostOnceForSteadyFigures(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := func(name string) time.Duration {
			return time.Duration(rapid.Int64Range(0, int64(10*time.Second)).Draw(t, name))
		}
		z := sizer{workers: rapid.IntRange(1, 200).Draw(t, "workers"), target: 1 + duration("target")}
		z.min, z.max = z.workers, z.workers+1000
		z.start(duration("first round trip"), pace{mean: duration("first handling")})
		roundTrip, p := duration("round trip"), pace{mean: duration("handling")}

		for probe := range 10 {
			require.False(t, z.observe(roundTrip, p) && probe != 1, "a resize after probe %d", probe)
		}
		require.GreaterOrEqual(t, z.window, z.size(roundTrip, p, 1+tolerance))
		require.LessOrEqual(t, z.window, z.max)
	})
}

func TestSizerIgnoresOneSlowProbe(t *testing.T) {
	z, p := sizer{workers: 1, min: 1, max: 1000, target: 100 * ms}, pace{mean: 4 * ms}
	z.start(100*ms, p)
	for _, roundTrip := range []time.Duration{900 * ms, 100 * ms, 100 * ms, 900 * ms, 100 * ms} {
		assert.False(t, z.observe(roundTrip, p))
	}
}

func TestSizerGrowsThoughTheRoundTripNeverHoldsStill(t *testing.T) {
	z, p := sizer{workers: 1, min: 1, max: 1000, target: 100 * ms}, pace{mean: ms}
	z.start(ms, p)
	for _, roundTrip := range []time.Duration{50 * ms, 200 * ms, 50 * ms, 200 * ms} {
		z.observe(roundTrip, p)
	}
	assert.Greater(t, z.window, 50)
}

func TestPaceFollowsAChangeButNotAnOutlier(t *testing.T) {
	var m meter
	now := epoch
	handle := func(n int, took time.Duration) pace {
		for range n {
			m.start(now)
			m.finish(now, now.Add(took))
			now = now.Add(took)
		}
		p, _ := m.pace(100 * ms)
		return p
	}
	assert.Equal(t, pace{mean: 4 * ms}, handle(1000, 4*ms))
	assert.InEpsilon(t, 4*ms, handle(1, 40*ms).mean, 0.06)
	assert.Equal(t, pace{mean: 40 * ms}, handle(minSamples-1, 40*ms))
	handle(10, 40*ms)
	handle(minSamples/2, 3500*time.Microsecond)
	assert.Equal(t, 4*ms, handle(minSamples/2, 4500*time.Microsecond).mean, "a step, though the span is not covered")
}

func TestRingIsAQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r ring[int]
		var model []int
		for next := range 300 {
			if len(model) == 0 || rapid.IntRange(0, 2).Draw(t, "op") > 0 {
				r.push(next)
				model = append(model, next)
			} else {
				i := rapid.IntRange(0, len(model)-1).Draw(t, "i")
				r.remove(i)
				model = append(model[:i], model[i+1:]...)
			}
		}
		for _, want := range model {
			require.Equal(t, want, r.pop())
		}
		require.Zero(t, r.len)
	})
}
