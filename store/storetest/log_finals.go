package storetest

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

// logFinal is the final failure of logRecord(i). Higher ones are older, so the
// order of arrival is not that of the list.
func logFinal(i int) store.Final {
	f := store.Final{
		Message: logRecord(strconv.Itoa(i)).Message,
		Tier:    "vip", Reason: "reason " + strconv.Itoa(i%2), Error: "é", Time: time.Unix(int64(1000-i), 1),
	}
	f.Message.Tenant = "\x00租户" + strconv.Itoa(i%5)
	f.Message.Header = map[string]string{"Content-Type": "text/plain"}
	return f
}

// fail makes n final failures. Every record that is delivered later fails too,
// and is sent on the channel.
func (c logCase) fail(n int) (store.Finals, <-chan store.Record) {
	finals, ok := c.log.(store.Finals)
	if !ok {
		c.Skip("the log does not implement store.Finals")
	}
	c.count(finals, store.FinalFilter{}, 0)
	redriven := make(chan store.Record, 100)
	c.consume(func(_ context.Context, rec store.Record) (store.Verdict, error) {
		if rec.Message.Attempt == 1 {
			redriven <- rec
		}
		i, err := strconv.Atoi(rec.Message.ID)
		return store.Verdict{Final: new(logFinal(i))}, err
	})
	recs := []store.Record{logRecord("0")} // a duplicate, to be listed once
	for i := range n {
		recs = append(recs, logRecord(strconv.Itoa(i)))
	}
	c.append(recs[0])
	c.append(recs[1])
	c.count(finals, store.FinalFilter{}, 1)
	time.Sleep(time.Second)
	c.append(recs[2:]...)
	c.count(finals, store.FinalFilter{}, n)
	return finals, redriven
}

// count waits until that many failures match.
func (c logCase) count(finals store.Finals, filter store.FinalFilter, want int) {
	c.Helper()
	for deadline := time.Now().Add(logPatience); ; time.Sleep(20 * time.Millisecond) {
		got, err := finals.Count(c.Context(), filter)
		require.NoError(c, err)
		if got >= want || time.Now().After(deadline) {
			require.Equal(c, want, got)
			return
		}
	}
}

func (c logCase) list() {
	const n = 250
	finals, _ := c.fail(n)
	ctx := c.Context()
	c.count(finals, store.FinalFilter{Tenant: "\x00租户1", Reason: "reason 1", Kind: "PUT"}, n/10)
	c.count(finals, store.FinalFilter{Kind: "POST"}, 0)
	c.count(finals, store.FinalFilter{Since: logFinal(20).Time, Before: logFinal(10).Time}, 10)

	page, err := finals.List(ctx, store.FinalQuery{Filter: store.FinalFilter{Tenant: "\x00租户0"}, Limit: n / 5})
	require.NoError(c, err)
	require.Len(c, page.Finals, n/5)
	require.Empty(c, page.Next)

	// A cursor stays valid when what was listed goes.
	next := n - 1
	for q := (store.FinalQuery{}); next >= 0; q.Cursor = page.Next {
		page, err = finals.List(ctx, q)
		require.NoError(c, err)
		require.Len(c, page.Finals, min(next+1, store.DefaultPageSize))
		var ids []string
		for _, got := range page.Finals {
			want := logFinal(next)
			want.ID = got.ID
			require.Equal(c, want, got)
			require.Equal(c, url.QueryEscape(got.ID), got.ID)
			ids = append(ids, got.ID)
			next--
		}
		_, err = finals.Discard(ctx, ids[len(ids)/4:]...)
		require.NoError(c, err)
	}
	require.Empty(c, page.Next)

	_, err = finals.List(ctx, store.FinalQuery{Cursor: "nonsense"})
	require.ErrorIs(c, err, store.ErrCursor)
}

func (c logCase) redrive() {
	finals, redriven := c.fail(3)
	ctx := c.Context()
	page, err := finals.List(ctx, store.FinalQuery{})
	require.NoError(c, err)
	first, second := page.Finals[0], page.Finals[1]
	got, err := finals.Get(ctx, first.ID)
	require.NoError(c, err)
	require.Equal(c, first, got)

	n, err := finals.Discard(ctx, second.ID, second.ID, "unknown")
	require.NoError(c, err)
	require.Equal(c, 1, n)
	_, err = finals.Get(ctx, second.ID)
	require.ErrorIs(c, err, store.ErrNotFound)

	before := time.Now()
	n, err = finals.Redrive(ctx, first.ID, first.ID, second.ID)
	require.NoError(c, err)
	require.Equal(c, 1, n)
	rec := c.next(redriven)
	want := first.Message
	want.Attempt = 1
	require.Equal(c, want, rec.Message)
	require.Nil(c, rec.Failure)
	require.False(c, rec.Began.Before(before), "its age starts again")

	// It failed again at once, and the redrive must not have deleted that failure.
	c.count(finals, store.FinalFilter{}, 2)
}
