package codel

import (
	"math"
	"time"
)

// resumeWithin is how many intervals a lull may last before the drop rate that
// last controlled the buffer is forgotten (RFC 8289, section 5.5).
const resumeWithin = 16

// law is the control law of RFC 8289, with time passed in.
//
// A router consults it when the link takes a packet. A handler may never take
// another message, so this one may be consulted at any moment, and due says
// when it next has to be. It also lacks the RFC's exception for the last
// packet: behind a stuck handler, one message is as late as many.
type law struct {
	target, interval time.Duration

	aboveUntil time.Time // when the wait will have been above target for an interval; zero while below
	dropping   bool
	dropNext   time.Time
	count      int // sets the drop rate
	lastCount  int // count at the start of the latest spell of dropping
}

// drop reports whether to drop the oldest message, which has waited so long.
// An empty buffer is a wait of zero.
func (l *law) drop(now time.Time, wait time.Duration) bool {
	switch {
	case wait < l.target:
		l.aboveUntil, l.dropping = time.Time{}, false
		return false
	case l.dropping:
		if now.Before(l.dropNext) {
			return false
		}
		l.count++
		l.dropNext = l.dropNext.Add(l.spacing())
		return true
	case l.aboveUntil.IsZero():
		l.aboveUntil = now.Add(l.interval)
		return false
	case now.Before(l.aboveUntil):
		return false
	}

	added := l.count - l.lastCount
	l.count = 1
	if added > 1 && now.Sub(l.dropNext)/resumeWithin < l.interval {
		l.count = added
	}
	l.dropping, l.lastCount = true, l.count
	l.dropNext = now.Add(l.spacing())
	return true
}

// due is the next moment that matters to a message which drop has just spared.
func (l *law) due(now time.Time, wait time.Duration) time.Time {
	switch {
	case wait < l.target:
		return now.Add(l.target - wait)
	case l.dropping:
		return l.dropNext
	default:
		return l.aboveUntil
	}
}

func (l *law) spacing() time.Duration {
	return time.Duration(float64(l.interval) / math.Sqrt(float64(l.count)))
}
