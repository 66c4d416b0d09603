package unittest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

// play enqueues msgs under the real plans, and runs h on them for a span of
// virtual time.
func play(t *testing.T, span time.Duration, h qos.Handler, msgs ...qos.Message) *memstore.Queue {
	t.Helper()
	file, err := planfile.Open(planfile.Config{Path: "plans.yaml"})
	require.NoError(t, err)
	queue := memstore.NewQueue()
	d, err := qos.NewDispatcher(qos.Config{Store: queue, Plans: file.Plans(), Retry: file.Retry(), Timeout: time.Minute})
	require.NoError(t, err)
	require.NoError(t, d.Enqueue(t.Context(), msgs...))
	ctx, stop := context.WithTimeout(t.Context(), span)
	defer stop()
	require.NoError(t, d.Run(ctx, h))
	return queue
}

func TestABrokenDocumentIsNotRetried(t *testing.T) {
	err := Indexer{}.Handle(t.Context(), qos.Message{Tenant: "A01", Body: []byte("{")})
	assert.True(t, retry.IsPermanent(err))
}

func TestAHungIndexEndsInAFinalFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := Indexer{Put: func(ctx context.Context, _, _ string, _ []byte) error {
			<-ctx.Done()
			return ctx.Err()
		}}
		queue := play(t, 10*time.Minute, hung.Handle, qos.Message{Tenant: "A01", Key: "42", Body: []byte("{}")})

		page, err := queue.List(t.Context(), store.FinalQuery{})
		require.NoError(t, err)
		require.Len(t, page.Finals, 1)
		assert.Equal(t, retry.ReasonTimeout, page.Finals[0].Reason)
		assert.Equal(t, 6, page.Finals[0].Message.Attempt)
	})
}

func TestATrialFloodIsHeldToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var indexed atomic.Int64
		ix := Indexer{Put: func(context.Context, string, string, []byte) error {
			indexed.Add(1)
			return nil
		}}
		flood := slices.Repeat([]qos.Message{{Tenant: "A02", Body: []byte("{}")}}, 1000)
		queue := play(t, time.Minute+time.Millisecond, ix.Handle, flood...)

		assert.EqualValues(t, 10+60, indexed.Load()) // its burst, and a minute's worth
		page, err := queue.Tenants(t.Context(), store.TenantQuery{Search: "A02"})
		require.NoError(t, err)
		assert.Equal(t, store.WhyRate, page.Tenants[0].Why)
	})
}
