package kafkastore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestOnlyTheFinishedPrefixIsMarkedAcrossGaps(t *testing.T) {
	var marks []int64
	w := newWindow(1<<20, func(next int64) { marks = append(marks, next) })
	finish := map[int64]func(){}
	for _, offset := range []int64{0, 6, 7, 20, 21} {
		msg := &sarama.ConsumerMessage{Offset: offset}
		place, _ := w.add(t.Context(), msg)
		finish[offset] = func() { w.finish(place, msg) }
	}
	finish[0]()
	finish[7]()
	finish[20]()
	require.Equal(t, []int64{1}, marks, "6 is not done")
	finish[6]()
	finish[21]()
	require.Equal(t, []int64{1, 21, 22}, marks)
}

func TestAWindowIsBoundedInRecordsAndBytes(t *testing.T) {
	for size, want := range map[int]int{1: maxRecords, 300 << 10: 4} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			w, msg := newWindow(1<<20, func(int64) {}), &sarama.ConsumerMessage{Value: make([]byte, size)}
			time.AfterFunc(time.Second, func() { w.finish(1, msg) })
			added := 0
			for _, ok := w.add(ctx, msg); ok; _, ok = w.add(ctx, msg) {
				added++
			}
			require.Equal(t, want+1, added)
		})
	}
}

// With the first append and the one that makes it due, that is at most six.
func TestAWaitOfUpTo83MinutesTakesAtMostFourLanes(t *testing.T) {
	topics := newTopics(Config{Prefix: "p"})
	rapid.Check(t, func(rt *rapid.T) {
		wait := time.Duration(rapid.Int64Range(0, int64(5000*time.Second)-1).Draw(rt, "wait"))
		var hops int
		var left time.Duration
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(wait % time.Second) // any phase of the millisecond
			due := time.Now().Add(wait)
			for msg := topics.route("A", nil, due); msg.Topic != "p.requests"; msg = topics.route("A", nil, due) {
				hops++
				topics.serveLane(t.Context(), &sarama.ConsumerMessage{
					Topic: msg.Topic, Partition: msg.Partition, Timestamp: msg.Timestamp.Truncate(time.Millisecond),
				})
			}
			left = time.Until(due)
		})
		require.LessOrEqual(rt, hops, 4)
		require.True(rt, left >= -time.Millisecond && left < tick, "%v left", left)
	})
}
