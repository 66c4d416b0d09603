package storetest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

// failOne makes a message a final failure.
func (r *rig) failOne(m store.Message, reason string) {
	r.Helper()
	require.NoError(r, r.enqueue(m))
	r.settle(r.expect(m.ID)[0], store.Result{Outcome: store.Fail, Reason: reason, Error: "it broke"})
}

var finalCases = []queueCase{
	{"a final failure keeps its message, reason and error", func(r *rig) {
		m := store.Message{Tenant: "a", Kind: "update", Key: "x", ID: "1", Stamp: 1<<60 + 1, Body: []byte{0, 255}, Header: map[string]string{"h": "v"}}
		require.NoError(r, r.enqueue(m))
		r.settle(r.expect("1")[0], retryNow)
		r.settle(r.expect("1")[0], fail)
		listed := r.finals(store.FinalFilter{})
		require.Len(r, listed, 1)
		m.Attempt = 2
		assert.Equal(r, store.Final{ID: listed[0].ID, Message: m, Tier: "basic", Reason: "error", Error: "it broke", Time: listed[0].Time}, listed[0])
		assert.WithinDuration(r, time.Now(), listed[0].Time, time.Minute)
		got, err := r.q.Get(r.Context(), listed[0].ID)
		require.NoError(r, err)
		assert.Equal(r, listed[0], got)
	}},
	{"final failures are filtered and counted", func(r *rig) {
		for i, row := range [][3]string{{"a", "put", "timeout"}, {"b", "put", "error"}, {"a", "delete", "error"}} {
			time.Sleep(time.Millisecond)
			r.failOne(store.Message{Tenant: row[0], Kind: row[1], ID: fmt.Sprint(i)}, row[2])
		}
		second := r.finals(store.FinalFilter{})[1].Time
		for filter, want := range map[store.FinalFilter]string{
			{}: "012", {Tenant: "a"}: "02", {Kind: "put"}: "01", {Reason: "error"}: "12", {Tenant: "a", Reason: "error"}: "2",
			{Since: second}: "12", {Before: second}: "0", {Since: second.Add(1)}: "2", {Before: second.Add(1)}: "01", {Tenant: "c"}: "",
		} {
			var got strings.Builder
			for _, f := range r.finals(filter) {
				got.WriteString(f.Message.ID)
			}
			assert.Equal(r, want, got.String(), "%+v", filter)
			n, err := r.q.Count(r.Context(), filter)
			require.NoError(r, err)
			assert.Equal(r, len(want), n, "%+v", filter)
		}
	}},
	{"unknown ids and cursors", func(r *rig) {
		_, err := r.q.Get(r.Context(), "nonsense")
		assert.ErrorIs(r, err, store.ErrNotFound)
		_, err = r.q.List(r.Context(), store.FinalQuery{Cursor: "nonsense"})
		assert.ErrorIs(r, err, store.ErrCursor)
		_, err = r.q.Tenants(r.Context(), store.TenantQuery{Cursor: "!"})
		assert.ErrorIs(r, err, store.ErrCursor)

		r.failOne(store.Message{Tenant: "a", ID: "1"}, "error")
		id := r.finals(store.FinalFilter{})[0].ID
		n, err := r.q.Discard(r.Context(), id, "nonsense", id)
		require.NoError(r, err)
		assert.Equal(r, 1, n)
		n, err = r.q.Redrive(r.Context(), id)
		require.NoError(r, err)
		assert.Zero(r, n)
		_, err = r.q.Get(r.Context(), id)
		assert.ErrorIs(r, err, store.ErrNotFound)
		r.expect()
	}},
	{"a redrive joins the tail with its first stamp, and spends the retry rate", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.RetryRate, p.MaxBacklog = tokens(1), 1 })
		r.failOne(store.Message{Tenant: "a", Key: "x", ID: "old", Stamp: 5}, "error")
		r.failOne(store.Message{Tenant: "a", ID: "over"}, "error")
		r.put("a", "x", "new")
		finals := r.finals(store.FinalFilter{})
		_, err := r.q.Redrive(r.Context(), finals[0].ID)
		require.NoError(r, err)
		r.settle(r.expect("new")[0])
		m := first(r.expect("old")[0])
		assert.Equal(r, store.Stamp(5), m.Stamp)
		assert.Equal(r, 1, m.Attempt)

		_, err = r.q.Redrive(r.Context(), finals[1].ID)
		require.NoError(r, err)
		r.replan("a", func(p *store.Plan) { p.MaxBacklog = 0 })
		r.put("a", "", "live")
		r.expect("live")
		assert.Equal(r, store.WhyRetryRate, r.status("a").Why)
		assert.Empty(r, r.finals(store.FinalFilter{}))
	}},
	{"50,000 final failures are all kept, and paged while they are discarded", func(r *rig) {
		const n = 50_000
		for i := range 10 {
			r.fill(fmt.Sprint("t", i), n/10)
		}
		for _, l := range r.await(batchOf(500, 0), n/500) {
			r.settle(l, slices.Repeat([]store.Result{fail}, len(l.Deliveries))...)
		}
		seen := map[[2]string]bool{}
		for query := (store.FinalQuery{Limit: 2500}); ; {
			page, err := r.q.List(r.Context(), query)
			require.NoError(r, err)
			require.Len(r, page.Finals, query.Limit)
			for _, f := range page.Finals {
				seen[[2]string{f.Message.Tenant, f.Message.ID}] = true
			}
			_, err = r.q.Discard(r.Context(), page.Finals[query.Limit-1].ID)
			require.NoError(r, err)
			if query.Cursor = page.Next; page.Next == "" {
				break
			}
		}
		assert.Len(r, seen, n)
	}},
}

var inspectCases = []queueCase{
	{"the inspector says why a tenant waits", func(r *rig) {
		r.put("a", "x", "1", "2")
		assert.Equal(r, store.WhyWorkers, r.status("a").Why)
		lease := r.expect("1")[0]
		assert.Equal(r, store.WhyKey, r.status("a").Why)
		r.finish(time.Second, lease)
		r.settle(r.expect("2")[0], retryLater)
		status := r.status("a")
		assert.Equal(r, store.WhyBackoff, status.Why)
		assert.Equal(r, store.Load{Retrying: 1, Oldest: status.Load.Oldest}, status.Load)
		assert.InEpsilon(r, time.Second, status.Worked, 0.3)
		r.put("b", "", "1")
		r.expect("1")
		assert.Equal(r, store.WhyIdle, r.status("b").Why)
	}},
	{"the oldest wait counts messages behind a key", func(r *rig) {
		r.put("a", "x", "1", "2")
		lease := r.expect("1")[0]
		time.Sleep(brief)
		began := time.Now()
		r.put("a", "", "3")
		assert.GreaterOrEqual(r, r.status("a").Load.Oldest, brief)
		r.settle(lease)
		r.await(everything, 1)
		oldest := r.status("a").Load.Oldest
		assert.LessOrEqual(r, oldest, time.Since(began)+time.Microsecond)
	}},
	{"a pause holds, also from before the first message", func(r *rig) {
		require.NoError(r, r.q.Pause(r.Context(), "a", true))
		r.put("a", "", "1")
		r.put("b", "", "b")
		r.expect("b")
		assert.Equal(r, store.WhyPaused, r.status("a").Why)
		require.NoError(r, r.q.Pause(r.Context(), "a", false))
		r.expect("1")
	}},
	{"tenants are listed by oldest wait, searched, paged and summed by tier", func(r *rig) {
		want := []string{"Zeta", "acme-1", "ACME-2", "beta", "租户"}
		r.plan("beta", func(p *store.Plan) { p.Tier, p.Rate = "trial", store.Rate{} })
		for _, tenant := range want {
			r.fill(tenant, 2)
			time.Sleep(time.Millisecond)
		}
		var got []string
		for query := (store.TenantQuery{Limit: 2}); ; {
			page, err := r.q.Tenants(r.Context(), query)
			require.NoError(r, err)
			assert.Equal(r, 5, page.Total)
			for _, s := range page.Tenants {
				got = append(got, s.Tenant)
			}
			if query.Cursor = page.Next; page.Next == "" {
				break
			}
		}
		assert.Equal(r, want, got)

		page, err := r.q.Tenants(r.Context(), store.TenantQuery{Search: "Acme"})
		require.NoError(r, err)
		assert.Equal(r, 2, page.Total)
		require.Len(r, page.Tiers, 2)
		assert.Equal(r, []store.TierStatus{
			{Tier: "basic", Tenants: 4, Load: store.Load{Backlog: 8, Oldest: page.Tiers[0].Load.Oldest}},
			{Tier: "trial", Tenants: 1, Throttled: 1, Load: store.Load{Backlog: 2, Oldest: page.Tiers[1].Load.Oldest}},
		}, page.Tiers)
	}},
}
