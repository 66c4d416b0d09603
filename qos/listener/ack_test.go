package listener

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The model is the broker's rule: a multiple ack removes every earlier tag.
func TestAnAckCoversOnlyItsOwnDeliveries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const now, later, foreign = 0, 1, 2
		fates := rapid.SliceOf(rapid.SampledFrom([]int{now, now, now, now, now, later, later, foreign})).Draw(t, "fates")
		l := &link{ahead: map[uint64]struct{}{}}
		var groups [3][]receipt
		unacked := map[uint64]bool{}
		for i, fate := range fates {
			groups[fate] = append(groups[fate], receipt{tag: uint64(i + 1), link: l})
			unacked[uint64(i+1)] = true
		}
		for _, receipts := range groups[:foreign] {
			for len(receipts) > 0 {
				n := l.cover(receipts)
				for _, r := range receipts[:n] {
					delete(unacked, r.tag)
				}
				for tag := range unacked {
					require.False(t, n > 1 && tag < receipts[n-1].tag, "tag %d was acked with another", tag)
				}
				receipts = receipts[n:]
			}
		}
		if len(groups[foreign]) == 0 {
			next := uint64(len(fates) + 1)
			require.Equal(t, 2, l.cover([]receipt{{tag: next, link: l}, {tag: next + 1, link: l}}), "once the gaps close, one ack does")
			require.Empty(t, l.ahead)
		}
	})
}
