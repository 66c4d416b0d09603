package browser

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/admin"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

const (
	script  = "<script>alert(1)</script>"
	chinese = "北京云帆科技"
	binary  = "a\x00b\xff"
)

// A service is a dispatcher in trouble, with its page at url.
type service struct {
	url      string
	queue    *memstore.Queue
	mended   atomic.Bool  // the index takes writes again
	redriven atomic.Int64 // writes that failed for good and are now done
}

func (s *service) handle(ctx context.Context, m qos.Message) error {
	switch {
	case m.Kind == "export":
		<-ctx.Done()
	case m.Kind == "sync":
		return retry.After(time.Hour, errors.New("429 Too Many Requests"))
	case m.Kind == "upload":
		return retry.Permanent(retry.Because("mapping", errors.New("cannot parse field <img src=x onerror=alert(2)>\nat offset 8")))
	case m.Kind == "index" && !s.mended.Load():
		return retry.Because(retry.ReasonTimeout, errors.New("PUT /products/_doc/"+m.Key+": no answer in 30s"))
	case m.Kind == "index":
		s.redriven.Add(1)
	}
	time.Sleep(20 * time.Millisecond)
	return nil
}

func startService(t *testing.T) *service {
	t.Helper()
	plans, err := qos.NewPlans(qos.PlanConfig{
		DefaultTier: "trial",
		Tiers: map[string]qos.Tier{
			"vip":   {Share: 9, Limits: qos.Limits{Rate: qos.PerSecond(200).Burst(50), RetryRate: qos.PerSecond(20)}},
			"trial": {Limits: qos.Limits{Rate: qos.Per(60, time.Minute).Burst(10), RetryRate: qos.PerSecond(5), MaxInFlight: 2}},
		},
		Tenants: map[string]qos.Tenant{"A01": {Tier: "vip"}, chinese: {Tier: "vip", Limits: qos.Limits{Weight: 3}}},
	})
	require.NoError(t, err)
	s, quiet := &service{queue: memstore.NewQueue()}, slog.New(slog.DiscardHandler)
	d, err := qos.NewDispatcher(qos.Config{Store: s.queue, Plans: plans, Retry: retry.Backoff{Retries: 1}, Grace: 1, Lease: time.Minute, Logger: quiet})
	require.NoError(t, err)
	for _, load := range []struct {
		tenant, kind string
		n            int
	}{{"A02", "update", 4200}, {"A07", "export", 14}, {"A01", "sync", 3}, {"A01", "index", 3}, {chinese, "index", 4}, {script, "upload", 1}, {binary, "upload", 1}} {
		for i := range load.n {
			require.NoError(t, d.Enqueue(t.Context(), qos.Message{
				Tenant: load.tenant, Kind: load.kind, Key: fmt.Sprint(load.kind[:1], 1000+i),
				Header: map[string]string{"content-type": "image/png"}, Body: []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR</pre><script>"),
			}))
		}
	}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, d.Run(t.Context(), s.handle)) })
	t.Cleanup(running.Wait)

	page, err := admin.New(admin.Config{
		Queue: s.queue, Plans: plans, Requests: memstore.NewQueue(), Logger: quiet,
		Authorize: func(*http.Request, admin.Access) (string, error) { return "test", nil },
	})
	require.NoError(t, err)
	server := httptest.NewServer(http.StripPrefix("/ops", page))
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops"
	require.Eventually(t, func() bool { return s.finals() == 9 && s.why("A02") == store.WhyRate }, time.Minute, 10*time.Millisecond)
	return s
}

func (s *service) finals() int {
	n, _ := s.queue.Count(context.Background(), store.FinalFilter{}) // memstore does not fail
	return n
}

func (s *service) why(tenant string) store.Why {
	page, _ := s.queue.Tenants(context.Background(), store.TenantQuery{Search: tenant})
	return page.Tenants[0].Why
}

func row(tenant string) string { return `//tr[.//strong[normalize-space()='` + tenant + `']]` }

func TestAnOperatorsNight(t *testing.T) {
	b := newTab(t)
	s := startService(t)

	b.do(chromedp.Navigate(s.url))
	for _, tenant := range []string{script, chinese, `"a\x00b\xff"`} {
		assert.Contains(t, b.text("//table"), tenant)
	}
	assert.Contains(t, b.text(row("A07")), "In-flight cap")
	b.look("tenants")

	// Find the throttled tenant, and pause it. For a moment each second it has a token.
	b.fill("search", "a0")
	b.click("", "Search")
	assert.Contains(t, b.text("//h1"), "3 tenants")
	for b.text(row("A02")+`//*[contains(@class,"tag")]`) != "Over its rate" {
		b.click("", "Search")
	}
	assert.Equal(t, "rate 60/min burst 10 default tier", b.text(row("A02")+`//li[@class="hold"]`))
	b.look("search")
	b.click(row("A02"), "Pause")
	assert.Contains(t, b.text(row("A02")), "Paused")
	assert.Equal(t, store.WhyPaused, s.why("A02"))

	// A form sends back a name that is not text.
	b.click("//header", "Tenants")
	b.click(row(`"a\x00b\xff"`), "Pause")
	assert.Equal(t, store.WhyPaused, s.why(binary))
	b.click(row(`"a\x00b\xff"`), "Failures")
	b.click("", "Filter")
	assert.Contains(t, b.text("//h1"), "1 final failure")

	b.click("", "Clear")
	assert.Contains(t, b.text("//h1"), "9 final failures")
	b.look("finals")
	b.click(row(script), "Details")
	assert.Contains(t, b.text(`//*[@id="error"]`), "<img src=x onerror=alert(2)>")
	assert.Contains(t, b.text(`//*[@id="body"]`), "89 50 4e 47 0d 0a 1a 0a")
	assert.Contains(t, b.text(`//*[@id="body"]`), "</pre><script>")
	b.prefer("light")
	b.look("final")
	b.click("", "Discard for good")
	assert.Contains(t, b.text("//h1"), "8 final failures")

	// Mend the cause, redrive one tenant's failures, and see them finish.
	s.mended.Store(true)
	b.fill("tenant", chinese)
	b.fill("reason", "timeout")
	b.fill("since", "1h")
	b.click("", "Filter")
	b.click("", "Redrive all…")
	assert.Equal(t, "Redrive 4 final failures?", b.text("//h1"))
	b.look("confirm")
	b.click("", "Redrive 4")
	assert.Contains(t, b.text(`//*[@role="status"]`), "Redrove 4 final failures")
	require.Eventually(t, func() bool { return s.redriven.Load() == 4 && s.why(chinese) == store.WhyIdle }, time.Minute, 10*time.Millisecond)
	b.click("//header", "Tenants")
	assert.Contains(t, b.text(row(chinese)), "Nothing waits")
	assert.Equal(t, 4, s.finals())
}
