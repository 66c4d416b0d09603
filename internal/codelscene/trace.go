package codelscene

import (
	"slices"
	"sync"
	"time"

	"github.com/fairlane/fairlane/codel"
)

// A Trace is what happened to an Actor.
type Trace struct {
	Phases []Phase

	Waits   []Point[time.Duration] // in the buffer
	Ages    []Point[time.Duration] // from publishing to the handler's start
	Work    []Point[time.Duration] // in the handler
	Nacks   []Point[time.Duration] // the wait until the nack
	Windows []Point[int]

	start time.Time
	mu    sync.Mutex
}

// A Point is a value and when, since the start of the scene, it was seen.
type Point[T any] struct {
	At    time.Duration
	Value T
}

// Figures sum up a stretch of a Trace.
type Figures struct {
	Handled, Nacks   int
	Busy             float64 // the share of the time spent in the handler
	WaitP50, WaitP99 time.Duration
	Window           int           // at the end
	Settled          time.Duration // from the start of the phase to its last nack or resize
}

// NacksEach is the number of nacks for each message handled.
func (f Figures) NacksEach() float64 { return float64(f.Nacks) / float64(f.Handled) }

func (t *Trace) hooks() codel.Hooks {
	return codel.Hooks{
		Delivered: func(wait time.Duration) { t.record(&t.Waits, time.Now(), wait) },
		Nacked:    func(_ codel.Reason, wait time.Duration) { t.record(&t.Nacks, time.Now(), wait) },
		Window: func(prefetch int) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.Windows = append(t.Windows, Point[int]{time.Since(t.start), prefetch})
		},
	}
}

func (t *Trace) record(series *[]Point[time.Duration], at time.Time, value time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*series = append(*series, Point[time.Duration]{at.Sub(t.start), value})
}

// Start returns when the i-th phase begins.
func (t *Trace) Start(i int) (start time.Duration) {
	for _, p := range t.Phases[:i] {
		start += p.Length
	}
	return start
}

func (t *Trace) phaseAt(at time.Time) Phase {
	i := len(t.Phases) - 1
	for at.Sub(t.start) < t.Start(i) {
		i--
	}
	return t.Phases[i]
}

// Phase sums up the i-th phase, leaving out its first skip.
func (t *Trace) Phase(i int, skip time.Duration) Figures {
	start, end := t.Start(i), t.Start(i+1)
	from := start + skip
	waits := within(t.Waits, from, end)
	f := Figures{
		Handled: len(waits),
		Nacks:   len(within(t.Nacks, from, end)),
		WaitP50: percentile(waits, 50),
		WaitP99: percentile(waits, 99),
	}
	for _, w := range t.Work {
		f.Busy += float64(max(min(w.At+w.Value, end)-max(w.At, from), 0)) / float64(end-from)
	}
	for _, n := range t.Nacks {
		if n.At < end {
			f.Settled = max(f.Settled, n.At-start)
		}
	}
	for _, w := range t.Windows {
		if w.At < end {
			f.Window, f.Settled = w.Value, max(f.Settled, w.At-start)
		}
	}
	return f
}

// Age returns the 99th percentile and the maximum of the time from publishing to
// a handler's start, over a stretch of a scene that actors played side by side.
func Age(from, to time.Duration, traces ...*Trace) (p99, worst time.Duration) {
	var ages []time.Duration
	for _, t := range traces {
		ages = append(ages, within(t.Ages, from, to)...)
	}
	return percentile(ages, 99), percentile(ages, 100)
}

func within(series []Point[time.Duration], from, to time.Duration) (values []time.Duration) {
	for _, p := range series {
		if p.At >= from && p.At < to {
			values = append(values, p.Value)
		}
	}
	return values
}

func percentile(values []time.Duration, p int) time.Duration {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[min(len(values)*p/100, len(values)-1)]
}
