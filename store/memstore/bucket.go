package memstore

import (
	"math"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A bucket is a token bucket. Unlike x/time/rate's it can take a token back,
// and it does the same arithmetic as the Redis store's scripts.
type bucket struct {
	rate, burst, tokens float64 // all infinite if it is unlimited
	at                  time.Duration
}

// unlimitedBucket is also a tenant's bucket before its first plan, whose burst
// then cuts it to a full one.
var unlimitedBucket = bucket{rate: math.Inf(1), burst: math.Inf(1), tokens: math.Inf(1)}

// tokenSlack forgives the rounding in a token that has just been earned.
const tokenSlack = 1e-9

func (b *bucket) refill(now time.Duration) {
	if now > b.at && b.tokens < b.burst {
		b.tokens = min(b.burst, b.tokens+(now-b.at).Seconds()*b.rate)
	}
	b.at = now
}

func (b *bucket) setRate(now time.Duration, r store.Rate) {
	b.refill(now)
	if math.IsInf(r.PerSecond, 1) {
		*b = unlimitedBucket
		return
	}
	b.rate, b.burst = r.PerSecond, float64(r.Burst)
	if b.rate == 0 {
		b.burst = 0
	}
	b.tokens = min(b.tokens, b.burst)
}

func (b *bucket) has(now time.Duration) bool {
	b.refill(now)
	return b.tokens+tokenSlack >= 1
}

func (b *bucket) refund(now time.Duration) {
	b.refill(now)
	b.tokens = min(b.burst, b.tokens+1)
}

// holdsAt is when the bucket holds n tokens: -never if it does already.
func (b *bucket) holdsAt(n float64) time.Duration {
	switch {
	case b.tokens+tokenSlack >= n:
		return -never
	case n > b.burst:
		return never
	}
	return b.at + time.Duration(min(math.Ceil((n-b.tokens)/b.rate*float64(time.Second)), float64(never)))
}
