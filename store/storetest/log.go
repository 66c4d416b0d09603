package storetest

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

// LogConfig tells [Log] what to test.
type LogConfig struct {
	// New returns an empty log. Cases run in parallel, each with its own.
	New func(*testing.T) store.Log
	// Virtual runs each case in a synctest bubble, for a log that does no I/O.
	Virtual bool
}

// Log checks that a log keeps the contract of [store.Log], and that of
// [store.Finals] if it implements it.
func Log(t *testing.T, cfg LogConfig) {
	for _, c := range []struct {
		name string
		run  func(logCase)
	}{
		{"a record comes back exactly", logCase.exact},
		{"a record is never early and holds up no other", logCase.due},
		{"a record that goes again is replaced", logCase.again},
		{"a record stays until its verdict is stored", logCase.unfinished},
		{"consumers share the records", logCase.shared},
		{"final failures are listed, filtered and paged", logCase.list},
		{"final failures are redriven and discarded", logCase.redrive},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			run := func(t *testing.T) { c.run(logCase{t, cfg.New(t)}) }
			if cfg.Virtual {
				synctest.Test(t, run)
			} else {
				run(t)
			}
		})
	}
}

// logPatience is how long a case waits for what must happen.
const logPatience = time.Minute

type logCase struct {
	*testing.T
	log store.Log
}

func logRecord(id string) store.Record {
	return store.Record{
		Message: store.Message{ID: id, Tenant: "A", Kind: "PUT", Key: "/r/" + id, Body: []byte(id), Stamp: 1<<60 + 1, Attempt: 2},
		Began:   time.Unix(1_700_000_000, 1),
	}
}

func (c logCase) append(recs ...store.Record) {
	var appends sync.WaitGroup
	for _, rec := range recs {
		appends.Go(func() { assert.NoError(c, c.log.Append(c.Context(), rec)) })
	}
	appends.Wait()
}

// consume runs Consume until stop is called or the case ends.
func (c logCase) consume(handle func(context.Context, store.Record) (store.Verdict, error)) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	var consumer sync.WaitGroup
	consumer.Go(func() { assert.NoError(c, c.log.Consume(ctx, handle)) })
	stop = func() { cancel(); consumer.Wait() }
	c.Cleanup(stop)
	return stop
}

// drain consumes records, and passes them on as done.
func (c logCase) drain() <-chan store.Record {
	out := make(chan store.Record, 1000)
	c.consume(func(_ context.Context, rec store.Record) (store.Verdict, error) {
		out <- rec
		return store.Verdict{}, nil
	})
	return out
}

func (c logCase) next(from <-chan store.Record) store.Record {
	c.Helper()
	select {
	case rec := <-from:
		return rec
	case <-time.After(logPatience):
		c.Fatal("no record was delivered")
		return store.Record{}
	}
}

func (c logCase) exact() {
	want := store.Record{
		Message: store.Message{
			ID: "\xff", Tenant: "{租户}: \x00", Kind: "POST", Key: "/a%2Fb?q=\xfe", Stamp: 1<<62 + 1, Attempt: 10_000,
			Header: map[string]string{"Accept": "a\nb", "Empty": ""}, Body: bytes.Repeat([]byte{0, 0xff, '\n'}, 300<<10),
		},
		Failure: &store.Failure{Reason: "r", Error: "é", Time: time.Unix(5, 6), Wait: time.Hour + 1, Permanent: true, Postponed: true},
		Began:   time.Unix(1, 2), Due: time.Unix(3, 4),
	}
	sent := want
	sent.Message.Body, sent.Message.Header = bytes.Clone(want.Message.Body), map[string]string{"Accept": "a\nb", "Empty": ""}
	c.append(sent)
	clear(sent.Message.Body)
	clear(sent.Message.Header)
	delivered := c.drain()
	got := c.next(delivered)
	require.True(c, bytes.Equal(want.Message.Body, got.Message.Body), "the body differs")
	want.Message.Body, got.Message.Body = nil, nil
	require.Equal(c, want, got)

	bare := store.Record{Message: store.Message{Tenant: "A"}}
	c.append(bare)
	require.Equal(c, bare, c.next(delivered))
}

func (c logCase) due() {
	delivered := c.drain()
	for i, wait := range []time.Duration{time.Hour, time.Minute + logPatience, 5700 * time.Millisecond, 1200 * time.Millisecond, 200 * time.Millisecond, 0} {
		rec := logRecord(strconv.Itoa(i))
		rec.Due = time.Now().Add(wait)
		c.append(rec)
	}
	var ids []string
	for range 4 {
		rec := c.next(delivered)
		assert.False(c, time.Now().Before(rec.Due), "record %s is early", rec.Message.ID)
		ids = append(ids, rec.Message.ID)
	}
	require.ElementsMatch(c, []string{"2", "3", "4", "5"}, ids)
}

func (c logCase) again() {
	c.append(logRecord("1"))
	seen := make(chan store.Record, 100)
	stop := c.consume(func(_ context.Context, rec store.Record) (store.Verdict, error) {
		assert.False(c, time.Now().Before(rec.Due), "early")
		seen <- rec
		if rec.Message.Attempt == 5 {
			return store.Verdict{}, nil
		}
		rec.Message.Attempt++
		rec.Due = time.Now().Add(100 * time.Millisecond)
		return store.Verdict{Again: &rec}, nil
	})
	for attempt := 2; attempt <= 5; attempt++ {
		require.Equal(c, attempt, c.next(seen).Message.Attempt)
	}
	stop()

	// Nothing that was settled comes to the next consumer.
	marker := logRecord("marker")
	marker.Due = time.Now().Add(time.Second)
	c.append(marker)
	require.Equal(c, "marker", c.next(c.drain()).Message.ID)
}

func (c logCase) unfinished() {
	for _, id := range []string{"hangs", "fails once", "done"} {
		c.append(logRecord(id))
	}
	var failed, returned atomic.Bool
	seen := make(chan store.Record, 100)
	stop := c.consume(func(ctx context.Context, rec store.Record) (store.Verdict, error) {
		if rec.Message.ID == "fails once" && !failed.Swap(true) {
			return store.Verdict{}, errors.New("not now")
		}
		seen <- rec
		if rec.Message.ID == "hangs" {
			<-ctx.Done()
			time.Sleep(10 * time.Millisecond)
			returned.Store(true)
			return store.Verdict{}, ctx.Err()
		}
		return store.Verdict{}, nil
	})
	require.ElementsMatch(c, []string{"hangs", "fails once", "done"},
		[]string{c.next(seen).Message.ID, c.next(seen).Message.ID, c.next(seen).Message.ID})
	stop()
	require.True(c, returned.Load(), "Consume returned before its handler")
	delivered := c.drain()
	for rec := c.next(delivered); rec.Message.ID != "hangs"; rec = c.next(delivered) {
		c.Logf("%q came twice, which is allowed", rec.Message.ID)
	}
}

func (c logCase) shared() {
	const n = 2000 // more than a consumer has out at once
	seen := make(chan store.Record, 10*n)
	for range 2 {
		c.consume(func(_ context.Context, rec store.Record) (store.Verdict, error) {
			seen <- rec
			return store.Verdict{}, nil
		})
	}
	recs := make([]store.Record, n)
	for i := range recs {
		recs[i] = logRecord(strconv.Itoa(i))
		recs[i].Message.Tenant = strconv.Itoa(i % 50)
	}
	c.append(recs...)
	for ids := map[string]bool{}; len(ids) < n; {
		ids[c.next(seen).Message.ID] = true
	}
}
