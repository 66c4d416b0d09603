package codel

import (
	"math"
	"time"
)

const (
	// prefetchLimit is the most that basic.qos can carry.
	prefetchLimit = math.MaxUint16

	// margin is how much more than the round trip a window covers, for jitter.
	margin = 1.15

	// tolerance is how far the handling time may drift before a resize. It is
	// within the margin, so workers stay busy meanwhile.
	tolerance = 0.13

	// idleShare is the part of its time that a worker may spend waiting for
	// the broker if that saves buffering a message for it.
	idleShare = 0.03
)

// Prefetch returns the smallest prefetch that keeps one worker busy: one message
// in the handler, and enough under way to cover the round trip to the broker.
// A round trip of 100 ms and a handling time of 4 ms give 26. For several
// workers, multiply by their number.
//
// The result is from 1 to 65,535, the most that AMQP allows. A time that is
// zero or negative is unknown, and gives 1.
func Prefetch(roundTrip, handling time.Duration) int {
	if roundTrip <= 0 || handling <= 0 {
		return 1
	}
	underWay := (roundTrip-1)/handling + 1
	return 1 + int(min(underWay, prefetchLimit-1))
}

// sizer decides a Consumer's window.
//
// A resize brings a whole window of messages at once, so it should be rare. The
// sizer first makes a proposal, which the caller sends as its next probe of the
// round trip, and resizes only if the fresh figures still call for it.
type sizer struct {
	workers, min, max int
	target            time.Duration

	window   int // in force
	proposal int // equal to window when there is none
	doubts   int // probes in a row that found the window wrong in the same direction
}

// start sets the window for a new channel.
func (z *sizer) start(roundTrip time.Duration, p pace) {
	z.window = z.size(roundTrip, p, 1)
	z.proposal, z.doubts = z.window, 0
}

// observe takes the figures after a probe, and reports whether the window has
// changed to the proposal that the probe carried.
func (z *sizer) observe(roundTrip time.Duration, p pace) (resized bool) {
	drift := 1 + tolerance + 2*p.doubt
	low, ideal, high := z.size(roundTrip, p, drift), z.size(roundTrip, p, 1), z.size(roundTrip, p, 1/drift)

	// On a fast network the round trip is mostly noise: shrink only for a wait that matters.
	saving := time.Duration(z.window-ideal) * (p.mean / time.Duration(z.workers))
	if z.window >= low && (z.window <= high || saving < z.target/10) {
		z.proposal, z.doubts = z.window, 0
		return false
	}
	if z.proposal == z.window || (z.proposal > z.window) != (ideal > z.window) {
		z.doubts = 0
	}
	z.doubts++

	// Figures that never hold still must not put a resize off for ever.
	const patience = 4
	if confirmed := z.proposal >= low && z.proposal <= high; confirmed || z.doubts >= patience {
		z.window, z.doubts = z.proposal, 0
		return true
	}
	z.proposal = ideal
	return false
}

// size is the right window if handling takes factor times as long as measured.
func (z *sizer) size(roundTrip time.Duration, p pace, factor float64) int {
	workers := float64(z.workers)
	perSecond := workers / (max(p.mean, time.Microsecond).Seconds() * factor)
	underWay := perSecond * roundTrip.Seconds()

	// Uneven handling times empty the buffer in bursts, whose size grows with
	// the square root of the number under way.
	spare := margin*underWay + p.spread*math.Sqrt(underWay)
	spare = math.Ceil(spare - idleShare*workers)

	// Better idle than holding messages that are sure to be overdue.
	spare = min(spare, math.Floor(underWay+perSecond*z.target.Seconds()))

	return int(min(max(workers+max(spare, 0), float64(z.min)), float64(z.max)))
}
