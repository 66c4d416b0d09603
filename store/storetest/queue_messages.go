package storetest

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

var messageCases = []queueCase{
	{"a message comes back exactly as it went in", func(r *rig) {
		want := store.Message{
			Tenant: "租户 {a}:\x00\xff", Kind: strings.Repeat("k", 256), Key: strings.Repeat("\xff", 1024),
			ID: "9007199254740993", Stamp: math.MaxInt64 - 1,
			Header: map[string]string{"traceparent": "00-ab", "": "\x00"}, Body: bytes.Repeat([]byte{0, 255}, 128<<10),
		}
		sent := want
		sent.Body = bytes.Clone(want.Body)
		require.NoError(r, r.enqueue(sent))
		clear(sent.Body) // the caller may reuse it
		lease := r.expect(want.ID)[0]
		want.Attempt = 1
		assert.Equal(r, want, first(lease))
		assert.Equal(r, "basic", lease.Tier)

		r.settle(lease, retryNow)
		want.Attempt = 2
		assert.Equal(r, want, first(r.expect(want.ID)[0]))
	}},
	{"tenants and keys that look alike do not collide", func(r *rig) {
		var want []string
		for _, pair := range [][2]string{
			{"a", "b:c"}, {"a:b", "c"}, {"ab", "c"}, {"a", "bc"}, {"a\x00", "b"}, {"a", "\x00b"}, {"{a}", "k"}, {"a}", "k"},
			{"a b", "k"}, {"9007199254740992", "k"}, {"9007199254740993", "k"}, {"1e3", "k"}, {"1000", "k"},
		} {
			id := fmt.Sprintf("%q", pair)
			r.put(pair[0], pair[1], id, "behind "+id)
			want = append(want, id)
		}
		leases := r.claim(everything)
		assert.ElementsMatch(r, want, ids(leases))
		for _, l := range leases {
			assert.Equal(r, fmt.Sprintf("%q", [2]string{first(l).Tenant, first(l).Key}), first(l).ID)
			r.settle(l)
			r.expect("behind " + first(l).ID)
		}
	}},
	{"a tenant's messages start in order, and once", func(r *rig) {
		r.put("a", "", "1", "2")
		r.put("a", "", "3")
		r.finish(time.Millisecond, r.expect("1", "2", "3")...)
		r.expect()
	}},
	{"a full backlog refuses only its own tenant's messages", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.MaxBacklog = 2 })
		a, b := store.Message{Tenant: "a"}, store.Message{Tenant: "b"}
		assert.Equal(r, []int{3, 5}, r.refusedFor(store.ErrBacklogFull, r.enqueue(a, b, a, a, b, a)))
		assert.Len(r, r.claim(everything), 4)
		assert.NoError(r, r.enqueue(a, a), "running messages are not backlog")
	}},
	{"retries count towards the backlog", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.MaxBacklog = 1 })
		r.put("a", "", "1")
		r.settle(r.expect("1")[0], retryLater)
		assert.ErrorIs(r, r.enqueue(store.Message{Tenant: "a"}), store.ErrBacklogFull)
	}},
	{"concurrent callers each get their own answer", func(r *rig) {
		var wg sync.WaitGroup
		for i := range 32 {
			tenant := fmt.Sprint("t", i)
			entry := store.Entry{Message: store.Message{Tenant: tenant}, Plan: r.plan(tenant, func(p *store.Plan) { p.MaxBacklog = 1 + i%3 })}
			wg.Go(func() {
				var partial *store.PartialError
				if assert.ErrorAs(r, r.q.Enqueue(r.Context(), []store.Entry{entry, entry, entry, entry}), &partial) {
					assert.Len(r, partial.Refused, 3-i%3)
					assert.Equal(r, 1+i%3, partial.Refused[0].Index)
				}
			})
		}
		wg.Wait()
		assert.Len(r, r.claim(everything), 11*1+11*2+10*3)
	}},
	{"Watch wakes for new work, and ends with its context", func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		woken := make(chan struct{}, 1)
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()
		wg.Go(func() {
			r.q.Watch(ctx, func() {
				select {
				case woken <- struct{}{}:
				default:
				}
			})
		})
		awaitWake := func(why string) {
			select {
			case <-woken:
			case <-time.After(patience):
				require.Fail(r, "no wake "+why)
			}
		}
		awaitWake("at the start")
		r.put("a", "k", "1", "2")
		awaitWake("for a message")
		r.settle(r.expect("1")[0])
		awaitWake("for a freed key")
		r.expect("2")
	}},
}

var keyCases = []queueCase{
	{"a key runs one message at a time and holds up no other", func(r *rig) {
		r.put("a", "x", "x1", "x2", "x3")
		r.put("a", "y", "y1")
		r.put("a", "", "free1", "free2")
		leases := r.expect("x1", "y1", "free1", "free2")
		r.expect()
		r.settle(leases[0])
		r.settle(r.expect("x2")[0])
		r.expect("x3")
	}},
	{"a key keeps its order across retries, releases and a final failure", func(r *rig) {
		r.put("a", "x", "1", "2")
		r.settle(r.expect("1")[0], retryNow)
		r.settle(r.expect("1")[0], release)
		r.settle(r.expect("1")[0], store.Result{Outcome: store.Postpone})
		r.settle(r.expect("1")[0], fail)
		r.expect("2")
	}},
	{"a key that waits for a retry holds up no other", func(r *rig) {
		r.put("a", "x", "x1", "x2")
		r.settle(r.expect("x1")[0], retryLater)
		r.put("a", "y", "y1")
		r.expect("y1")
	}},
	{"a freed key's next message keeps its place in line", func(r *rig) {
		r.put("a", "x", "x1", "x2")
		lease := r.expect("x1")[0]
		r.put("a", "", "later")
		r.settle(lease)
		r.expect("x2", "later")
	}},
	{"a long run of one key hides neither what is behind it nor another tenant", func(r *rig) {
		r.put("b", "", "charged")
		r.put("a", "hot", "running")
		for _, l := range r.claim(everything) {
			if first(l).Tenant == "b" { // so that a is first from now on
				r.finish(time.Second, l)
			}
		}
		r.put("a", "hot", slices.Repeat([]string{"behind"}, 3000)...)
		r.put("a", "cold", "last")
		r.put("b", "", "other")
		claim, err := r.q.Claim(r.Context(), everything)
		require.NoError(r, err)
		assert.NotEmpty(r, claim.Leases, "the call was spent on the long run")
		assert.ElementsMatch(r, []string{"other", "last"}, append(ids(claim.Leases), ids(r.claim(everything))...))
	}},
}

// putStamped enqueues a change to key under latest wins.
func (r *rig) putStamped(key, id string, stamp store.Stamp) {
	r.Helper()
	r.latest = true
	require.NoError(r, r.enqueue(store.Message{Tenant: "a", Key: key, ID: id, Stamp: 1<<60 + stamp}))
}

func (r *rig) superseded() int64 {
	r.Helper()
	page, err := r.q.Tenants(r.Context(), store.TenantQuery{})
	require.NoError(r, err)
	require.Len(r, page.Tiers, 1)
	return page.Tiers[0].Superseded
}

var latestCases = []queueCase{
	{"latest wins: the higher stamp survives in the earlier place", func(r *rig) {
		r.putStamped("x", "x1", 1)
		r.putStamped("y", "y5", 5)
		r.putStamped("x", "x2", 2)
		r.putStamped("y", "y4", 4)
		r.putStamped("z", "z-first", 7)
		r.putStamped("z", "z-tie", 7)
		r.putStamped("", "free1", 8)
		r.putStamped("", "free2", 9)
		r.finish(time.Millisecond, r.expect("x2", "y5", "z-tie", "free1", "free2")...)
		r.expect()
		assert.EqualValues(r, 3, r.superseded())
	}},
	{"latest wins: a running message is not replaced", func(r *rig) {
		r.putStamped("x", "1", 1)
		running := r.expect("1")[0]
		r.putStamped("x", "2", 2)
		r.expect()
		r.putStamped("x", "3", 3)
		r.settle(running)
		r.settle(r.expect("3")[0])
		r.expect()
	}},
	{"latest wins: a message waiting for a retry is superseded at once", func(r *rig) {
		r.putStamped("x", "5", 5)
		r.settle(r.expect("5")[0], retryLater)
		r.putStamped("x", "4", 4)
		r.expect()
		r.putStamped("x", "6", 6)
		assert.Equal(r, 1, first(r.expect("6")[0]).Attempt)
		assert.Equal(r, store.Load{Running: 1}, r.status("a").Load)
	}},
	{"latest wins: a failed message meets the one that came meanwhile", func(r *rig) {
		for _, parked := range []bool{false, true} {
			for _, c := range []struct {
				stamp store.Stamp
				want  string
			}{{6, "waiting"}, {4, "failed"}} {
				r.putStamped("x", "failed", 5)
				running := r.expect("failed")[0]
				r.putStamped("x", "waiting", c.stamp)
				if parked {
					r.expect()
				}
				r.putStamped("y", "other", 1)
				r.settle(running, retryNow)
				leases := r.claim(everything)
				assert.ElementsMatch(r, []string{c.want, "other"}, ids(leases))
				r.finish(time.Millisecond, leases...)
				r.expect()
				assert.Equal(r, store.Load{}, r.status("a").Load)
			}
		}
		assert.EqualValues(r, 4, r.superseded())
	}},
	{"latest wins: a redrive never replaces newer data", func(r *rig) {
		for _, stamp := range []store.Stamp{5, 6} {
			r.putStamped("x", "old", 5)
			r.settle(r.expect("old")[0], fail)
			r.putStamped("x", "new", stamp)
			_, err := r.q.Redrive(r.Context(), r.finals(store.FinalFilter{})[0].ID)
			require.NoError(r, err)
			r.settle(r.expect("new")[0])
			r.expect()
		}
	}},
	{"latest wins: a replacement fits a full backlog", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.MaxBacklog = 1 })
		r.putStamped("x", "1", 1)
		r.putStamped("x", "2", 2)
		r.expect("2")
	}},
	{"latest wins: a message without the mark is neither replaced nor overtaken", func(r *rig) {
		r.putStamped("x", "1", 1)
		r.latest = false
		r.put("a", "x", "plain")
		r.putStamped("x", "3", 3)
		for _, id := range []string{"1", "plain", "3"} {
			r.settle(r.expect(id)[0])
		}
	}},
}

func batchOf(size int, wait time.Duration) store.ClaimRequest {
	req := everything
	req.Batch, req.BatchWait = size, wait
	return req
}

var batchCases = []queueCase{
	{"a batch holds one tenant, and a key once", func(r *rig) {
		r.put("a", "x", "x1", "x2")
		r.put("a", "", "a1", "a2", "a3")
		r.put("b", "", "b1")
		var batches [][]string
		for _, l := range r.claim(batchOf(3, 0)) {
			batches = append(batches, ids([]store.Lease{l}))
		}
		assert.ElementsMatch(r, [][]string{{"x1", "a1", "a2"}, {"a3"}, {"b1"}}, batches)
	}},
	{"a batch spends a token a message and counts once in flight", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.Rate, p.MaxInFlight = tokens(5), 1 })
		r.fill("a", 9)
		leases := r.claim(batchOf(3, 0))
		require.Equal(r, []string{"0", "1", "2"}, ids(leases))
		r.settle(leases[0])
		assert.Equal(r, []string{"3", "4"}, ids(r.claim(batchOf(3, 0))))
	}},
	{"each message of a batch has its own outcome", func(r *rig) {
		r.fill("a", 4)
		lease := r.claim(batchOf(4, 0))[0]
		err := r.q.Settle(r.Context(), []store.Settlement{{Lease: lease.ID, Results: []store.Result{fail}}})
		require.Error(r, err, "too few results")
		r.settle(lease, store.Result{}, retryNow, fail, release)
		assert.ElementsMatch(r, []string{"1", "3"}, ids(r.claim(everything)))
		assert.Equal(r, "2", r.finals(store.FinalFilter{})[0].Message.ID)
	}},
	{"a batch of large messages ends at 4 MiB", func(r *rig) {
		require.NoError(r, r.enqueue(slices.Repeat([]store.Message{{Tenant: "a", Body: make([]byte, 256<<10)}}, 20)...))
		leases := r.claim(batchOf(100, 0))
		require.Len(r, leases, 2)
		assert.Len(r, leases[0].Deliveries, 16)
	}},
	{"a short batch goes as soon as it is full", func(r *rig) {
		r.put("a", "", "1", "2")
		assert.Empty(r, r.claim(batchOf(3, long)))
		assert.Equal(r, store.WhyBatch, r.status("a").Why)
		r.put("a", "", "3", "4")
		assert.Equal(r, []string{"1", "2", "3"}, ids(r.claim(batchOf(3, long))))
	}},
	{"a short batch goes when its wait is over", func(r *rig) {
		began := time.Now()
		r.put("a", "", "1", "2")
		assert.Equal(r, []string{"1", "2"}, ids(r.await(batchOf(3, brief), 1)))
		assert.GreaterOrEqual(r, time.Since(began), brief)
	}},
	{"a throttled tenant's batch waits for its tokens", func(r *rig) {
		r.plan("a", func(p *store.Plan) { p.Rate = store.Rate{PerSecond: 50, Burst: 5} })
		r.fill("a", 100)
		for _, l := range r.await(batchOf(10, long), 3) {
			assert.Len(r, l.Deliveries, 5)
		}
	}},
}
