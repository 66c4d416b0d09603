// Package stamp reads the clock as stamps that never repeat or fall.
package stamp

import (
	"sync/atomic"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A Source hands out rising stamps, also when the clock stands still or steps
// back. The zero Source is ready for concurrent use.
type Source struct{ last atomic.Int64 }

// Next reserves n consecutive stamps and returns the first.
func (s *Source) Next(n int) store.Stamp {
	now := time.Now().UnixNano()
	for {
		last := s.last.Load()
		first := max(now, last+1)
		if s.last.CompareAndSwap(last, first+int64(n)-1) {
			return store.Stamp(first)
		}
	}
}
