package codel_test

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/codel/codeltest"
	scene "github.com/fairlane/fairlane/internal/codelscene"
)

// playAlone plays a on a backlog, in virtual time.
func playAlone(t *testing.T, a scene.Actor) (trace *scene.Trace) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		broker := codeltest.NewBroker()
		defer broker.Close()
		broker.Queue("q").Publish(make([][]byte, 8000)...)
		a.Queue, a.Dial, a.SetDelay = "q", broker.Dial, broker.SetDelay
		var err error
		trace, err = a.Play(t.Context())
		require.NoError(t, err)
	})
	return trace
}

func TestFixedPrefetchFollowsTheModel(t *testing.T) {
	phases := scene.Changes()[:3]
	assert.InDelta(t, 0.038, playAlone(t, scene.Actor{Prefetch: 1, Phases: phases}).Phase(1, 0).Busy, 0.002)
	for prefetch, wait := range map[int]time.Duration{26: 900 * ms, 51: 1900 * ms} {
		trace := playAlone(t, scene.Actor{Prefetch: prefetch, Phases: phases})
		assert.InDelta(t, 1, trace.Phase(1, 0).Busy, 0.001)
		assert.Equal(t, wait, trace.Phase(2, 3*time.Second).WaitP50)
	}
}

func TestWrapBoundsTheWaitOfASlowedHandler(t *testing.T) {
	trace := playAlone(t, scene.Actor{Prefetch: 51, Wrap: true, Phases: scene.Changes()[:3]})
	healthy, slowed := trace.Phase(1, 0), trace.Phase(2, 0)
	assert.LessOrEqual(t, healthy.NacksEach(), 0.1)
	assert.LessOrEqual(t, slowed.WaitP99, 300*ms)
	assert.Greater(t, slowed.Busy, 0.95)
}

func TestConsumerFollowsHandlerAndNetwork(t *testing.T) {
	for run, phases := range [][]scene.Phase{scene.Changes(), scene.Changes(), scene.Changes(), scene.Compounded()} {
		phases[2].Length += time.Duration(run) * 30 * ms // the network changes at another point of a probe
		trace := playAlone(t, scene.Actor{Phases: phases})
		for i := 1; i < len(phases); i++ {
			f, name := trace.Phase(i, scene.Settle), phases[i].Name
			limit := 50 * ms
			if phases[i].Delay > scene.Delay {
				limit = 80 * ms
			}
			assert.GreaterOrEqual(t, f.Busy, 0.95, name)
			assert.LessOrEqual(t, f.WaitP99, limit, name)
			assert.LessOrEqual(t, f.Settled, scene.Settle, name)
		}
	}
}

func TestConsumerStaysBusyWithUnevenHandlingTimes(t *testing.T) {
	for _, mean := range []time.Duration{4 * ms, 40 * ms} {
		trace := playAlone(t, scene.Actor{Phases: scene.Uneven(mean)})
		assert.GreaterOrEqual(t, trace.Phase(1, 0).Busy, 0.9)
		assert.Less(t, len(trace.Windows), 15, "the window must not follow the noise")
	}
}

func TestTroubledConsumerLeavesMessagesToAHealthyOne(t *testing.T) {
	// Both consumers tick at the same instants. The timers of a bubble share one context
	// of Go 1.26's race detector, which crashes if two processors fire them at once.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))

	for _, tc := range []struct {
		name                  string
		handling, from, limit time.Duration
	}{
		{"slowed", 10 * scene.Handling, scene.Settle, 150 * ms},
		{"hung", scene.Hung, 0, 600 * ms},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				broker := codeltest.NewBroker()
				defer broker.Close()
				queue := broker.Queue("q")

				var playing sync.WaitGroup
				traces := make([]*scene.Trace, 2)
				for i, handling := range []time.Duration{scene.Handling, tc.handling} {
					playing.Go(func() {
						var err error
						a := scene.Actor{Phases: scene.Turning(handling), Queue: "q", Dial: broker.Dial, SetDelay: broker.SetDelay}
						traces[i], err = a.Play(t.Context())
						assert.NoError(t, err)
					})
				}
				time.Sleep(time.Second)
				const published = 1100
				for range published {
					queue.Publish(scene.Body())
					time.Sleep(time.Second / 150)
				}
				playing.Wait()

				_, worst := scene.Age(traces[0].Start(1)+tc.from, traces[0].Start(2), traces...)
				assert.LessOrEqual(t, worst, tc.limit)
				assert.Equal(t, published, queue.Counts().Acked)
			})
		})
	}
}
