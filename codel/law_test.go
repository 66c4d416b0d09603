package codel

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const (
	ms           = time.Millisecond
	testTarget   = 5 * ms
	testInterval = 100 * ms
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// overload keeps the wait above target from start on, and returns the times of n drops.
func overload(l *law, start time.Time, n int) (drops []time.Time) {
	for now := start; len(drops) < n; now = l.due(now, testTarget) {
		if l.drop(now, testTarget) {
			drops = append(drops, now)
		}
	}
	return drops
}

func assertSpacing(t *testing.T, drops []time.Time, firstCount int) {
	t.Helper()
	for i := 1; i < len(drops); i++ {
		want := float64(testInterval) / math.Sqrt(float64(firstCount+i-1))
		assert.InDelta(t, want, float64(drops[i].Sub(drops[i-1])), 1, "after drop %d", i)
	}
}

func TestLawSpacesDropsByIntervalOverRootOfCount(t *testing.T) {
	drops := overload(&law{target: testTarget, interval: testInterval}, epoch, 50)
	assert.Equal(t, epoch.Add(testInterval), drops[0])
	assertSpacing(t, drops, 1)
}

func TestLawResumesItsCountOnlyAfterAShortLull(t *testing.T) {
	for _, tc := range []struct {
		name         string
		drops, count int
		lull         time.Duration
	}{
		{"short", 10, 9, 14 * testInterval},
		{"long", 10, 1, 16 * testInterval},
		{"short, after two drops", 2, 1, ms},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := &law{target: testTarget, interval: testInterval}
			last := overload(l, epoch, tc.drops)[tc.drops-1]
			require.False(t, l.drop(last, testTarget-1))

			drops := overload(l, last.Add(tc.lull), 5)
			assert.Equal(t, last.Add(tc.lull+testInterval), drops[0], "a whole interval is needed again")
			assertSpacing(t, drops, tc.count)
		})
	}
}

func TestLawCatchesUpWhenConsultedLate(t *testing.T) {
	l := &law{target: testTarget, interval: testInterval}
	now := overload(l, epoch, 1)[0].Add(230 * ms) // drops were due after 100, 171 and 228 ms
	drops := 0
	for l.drop(now, testTarget) {
		drops++
	}
	assert.Equal(t, 3, drops)
}

func TestLawFirstDropsExactlyAfterAWholeIntervalAboveTarget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := law{target: testTarget, interval: testInterval}
		now := epoch
		var aboveSince time.Time
		var dropped bool
		for range 200 {
			now = now.Add(time.Duration(rapid.IntRange(0, 60).Draw(t, "step")) * ms)
			wait := time.Duration(rapid.IntRange(0, 40).Draw(t, "wait")) * ms
			if wait < testTarget {
				aboveSince, dropped = time.Time{}, false
			} else if aboveSince.IsZero() {
				aboveSince = now
			}
			drop := l.drop(now, wait)
			if !dropped {
				require.Equal(t, !aboveSince.IsZero() && now.Sub(aboveSince) >= testInterval, drop)
			}
			if !drop {
				require.True(t, l.due(now, wait).After(now), "the timer would spin")
			}
			dropped = dropped || drop
		}
	})
}
