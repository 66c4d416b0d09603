package kafkastore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/fairlane/fairlane/internal/errtext"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/internal/finalindex"
)

// indexLife is how long an index may go without catching up. Compaction drops a
// deletion after a day, and an index that missed one would keep the failure.
const indexLife = time.Hour

var validID = regexp.MustCompile(`^[0-9A-Za-z_-]{1,64}$`)

// finals reads the finals topic. It indexes what a filter needs of each failure,
// catches up from where it stopped, and fetches the rest of one by its offset.
type finals struct {
	client sarama.Client
	topic  string

	turn   chan struct{} // a lock over the rest, which a context can give up on
	index  finalindex.Index[spot]
	next   int64 // the offset to catch up from
	synced time.Time
}

// A spot is where a final failure is in the topic.
type spot struct {
	offset int64
	size   int
	later  bool // a later version wrote it
}

type entry = finalindex.Entry[spot]

// with calls fn with the lock held and the index up to date.
func (f *finals) with(ctx context.Context, fn func() error) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	return fn()
}

func (f *finals) catchUp(ctx context.Context) error {
	if time.Since(f.synced) > indexLife {
		f.index, f.next, f.synced = finalindex.Index[spot]{}, sarama.OffsetOldest, time.Now()
	}
	for end := int64(-1); ; {
		got, err := f.fetch(ctx, f.next, 4<<20)
		if errors.Is(err, sarama.ErrOffsetOutOfRange) && f.next != sarama.OffsetOldest { // the topic was cut or made anew
			f.synced = time.Time{}
			return f.catchUp(ctx)
		}
		if err != nil {
			return err
		}
		for _, msg := range got.messages {
			f.apply(msg)
		}
		if end < 0 {
			end = got.end // what arrives meanwhile is for the next call
		}
		if f.next = got.next; f.next >= end {
			f.synced = time.Now()
			return nil
		}
	}
}

func (f *finals) apply(msg *sarama.ConsumerMessage) {
	if !validID.Match(msg.Key) {
		return // not ours
	}
	if msg.Value == nil {
		f.index.Delete(string(msg.Key))
		return
	}
	stored, err := finalOf(msg)
	m := stored.Message
	f.index.Put(store.Final{
		ID: stored.ID, Reason: stored.Reason, Time: stored.Time,
		Message: store.Message{Tenant: strings.Clone(m.Tenant), Kind: strings.Clone(m.Kind)},
	}, spot{msg.Offset, len(msg.Value), errors.Is(err, store.ErrVersion)})
}

// finalOf reads an entry of the topic. With an error it returns a stand-in, so
// that an operator sees that the entry is there.
func finalOf(msg *sarama.ConsumerMessage) (storedFinal, error) {
	f, err := parseFinal(msg.Value)
	if err != nil {
		f = storedFinal{raw: true, Final: store.Final{
			Message: store.Message{Body: msg.Value}, Time: msg.Timestamp,
			Reason: retry.ReasonUnreadable, Error: errtext.Of(fmt.Errorf("the final failure: %w", err)),
		}}
	}
	f.ID = string(msg.Key)
	return f, err
}

// load returns the whole of each entry, in order. It leaves out one that another
// process has deleted and Kafka has compacted since the index caught up.
func (f *finals) load(ctx context.Context, entries []entry) ([]storedFinal, error) {
	wanted := slices.SortedFunc(slices.Values(entries), func(a, b entry) int { return cmp.Compare(a.Value.offset, b.Value.offset) })
	loaded := make(map[string]storedFinal, len(entries))
	for len(wanted) > 0 {
		got, err := f.fetch(ctx, wanted[0].Value.offset, 256<<10)
		if err != nil {
			return nil, err
		}
		for ; len(wanted) > 0 && wanted[0].Value.offset < got.next; wanted = wanted[1:] {
			i, found := slices.BinarySearchFunc(got.messages, wanted[0].Value.offset,
				func(msg *sarama.ConsumerMessage, offset int64) int { return cmp.Compare(msg.Offset, offset) })
			if found {
				stored, _ := finalOf(got.messages[i])
				stored.Message.Body = bytes.Clone(stored.Message.Body) // lets go of the rest of the fetch
				loaded[stored.ID] = stored
			}
		}
		if got.next >= got.end {
			break
		}
	}
	var ordered []storedFinal
	for _, e := range entries {
		if stored, ok := loaded[e.Final.ID]; ok {
			ordered = append(ordered, stored)
		}
	}
	return ordered, nil
}

type fetched struct {
	messages  []*sarama.ConsumerMessage
	next, end int64 // the offset after these, and after all
}

// fetch reads about size bytes from offset on. It asks the broker itself: a
// sarama consumer takes a tenth of a second to start, and reads ahead.
func (f *finals) fetch(ctx context.Context, offset int64, size int32) (fetched, error) {
	var got fetched
	err := await(ctx, func() (err error) {
		for try := range 4 { // the leader may have moved, or closed an idle connection
			sleep(ctx, time.Duration(try*try)*100*time.Millisecond)
			if got, err = f.fetchOnce(offset, size); err == nil || ctx.Err() != nil || errors.Is(err, sarama.ErrOffsetOutOfRange) {
				break
			}
			_ = f.client.RefreshMetadata(f.topic) // the next try tells
		}
		return err
	})
	if err != nil {
		return fetched{}, fmt.Errorf("read %s: %w", f.topic, err)
	}
	return got, nil
}

func (f *finals) fetchOnce(offset int64, size int32) (fetched, error) {
	leader, err := f.client.Leader(f.topic, 0)
	if err == nil && offset == sarama.OffsetOldest {
		offset, err = f.client.GetOffset(f.topic, 0, offset)
	}
	if err != nil {
		return fetched{}, err
	}
	// The first batch comes whole, whatever the size.
	request := &sarama.FetchRequest{Version: 10, MaxBytes: size, SessionEpoch: -1}
	request.AddBlock(f.topic, 0, offset, size, -1)
	response, err := leader.Fetch(request)
	if err != nil {
		_ = leader.Close() // so that the client dials again
		return fetched{}, err
	}
	block := response.GetBlock(f.topic, 0)
	if block == nil {
		return fetched{}, sarama.ErrIncompleteResponse
	}
	if !errors.Is(block.Err, sarama.ErrNoError) {
		return fetched{}, block.Err
	}
	// It moves on even if compaction has left only empty batches here.
	got := fetched{next: max(min(offset+1, block.HighWaterMarkOffset), offset), end: block.HighWaterMarkOffset}
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		if batch == nil || batch.PartialTrailingRecord {
			continue
		}
		got.next = max(got.next, batch.LastOffset()+1)
		for _, r := range batch.Records {
			if at := batch.FirstOffset + r.OffsetDelta; at >= offset && !batch.Control {
				got.messages = append(got.messages, &sarama.ConsumerMessage{
					Key: r.Key, Value: r.Value, Offset: at, Timestamp: batch.FirstTimestamp.Add(r.TimestampDelta),
				})
			}
		}
	}
	return got, nil
}
