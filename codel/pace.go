package codel

import (
	"math"
	"sync"
	"time"
)

const (
	maxSamples = 512

	// An estimate rests on the fewest recent samples, but at least minSamples,
	// whose mean has a standard error within precision. So it follows a steady
	// handler within a few messages and averages an uneven one over hundreds.
	minSamples = 4
	precision  = 0.05

	// Nor does it reach back past a step: minSamples even samples that follow
	// as many which all took stepFactor times as long, or as short.
	stepFactor = 2

	// Beyond enoughSamples, none older than sampleAge is used.
	enoughSamples = 32
	sampleAge     = 2 * time.Second

	// evenSpread is the spread that the window's margin already covers.
	evenSpread = 0.25
)

// pace is an estimate of the handling time.
type pace struct {
	mean   time.Duration
	spread float64 // standard deviation ÷ mean, in excess of evenSpread and at most 1
	doubt  float64 // standard error ÷ mean
}

type sample struct {
	end  time.Time
	took time.Duration
}

// meter watches a Consumer's workers.
type meter struct {
	mu        sync.Mutex
	running   int
	lastStart time.Time
	samples   ring[sample]
}

func (m *meter) start(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running++
	m.lastStart = now
}

func (m *meter) finish(start, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running--
	if m.samples.len == maxSamples {
		m.samples.pop()
	}
	m.samples.push(sample{end: now, took: now.Sub(start)})
}

// activity reports how many handlers run, and when one last started and finished.
func (m *meter) activity() (running int, started, finished time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := m.samples.len; n > 0 {
		finished = m.samples.at(n - 1).end
	}
	return m.running, m.lastStart, finished
}

// pace estimates the handling time from samples that cover at least span. It
// reports false before the first sample.
func (m *meter) pace(span time.Duration) (pace, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.samples.len == 0 {
		return pace{}, false
	}
	newest := m.samples.at(m.samples.len - 1).end
	var n, mean, squares, variation float64
	for i := m.samples.len - 1; i >= 0; i-- {
		s := m.samples.at(i)
		age := newest.Sub(s.end)
		precise := n >= minSamples && age >= span && variation <= precision*math.Sqrt(n)
		step := n >= minSamples && variation <= evenSpread && m.unlike(i, time.Duration(mean))
		if precise || step || n >= enoughSamples && age > sampleAge {
			break
		}
		// Welford's running variance.
		n++
		delta := float64(s.took) - mean
		mean += delta / n
		squares += delta * (float64(s.took) - mean)
		variation = math.Sqrt(squares/n) / max(mean, 1)
	}
	return pace{
		mean:   time.Duration(mean),
		spread: min(max(variation-evenSpread, 0), 1),
		doubt:  variation / math.Sqrt(n),
	}, true
}

// unlike reports whether the minSamples samples up to the i-th all lie far to one side of mean.
func (m *meter) unlike(i int, mean time.Duration) bool {
	longer, shorter := true, true
	for j := i; j > i-minSamples; j-- {
		if j < 0 {
			return false
		}
		took := m.samples.at(j).took
		longer, shorter = longer && took/stepFactor > mean, shorter && took < mean/stepFactor
	}
	return longer || shorter
}
