package redo_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// A spyLog notes what is appended to a log, by Append or by a verdict.
type spyLog struct {
	*memstore.Log
	mu       sync.Mutex
	appended []store.Record
	refuse   func(context.Context) error
}

func newSpyLog() *spyLog { return &spyLog{Log: memstore.NewLog()} }

func (l *spyLog) note(rec store.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rec.Message.Body = append([]byte(nil), rec.Message.Body...)
	l.appended = append(l.appended, rec)
}

func (l *spyLog) records() []store.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.appended
}

func (l *spyLog) Append(ctx context.Context, rec store.Record) error {
	if l.refuse != nil {
		return l.refuse(ctx)
	}
	if err := l.Log.Append(ctx, rec); err != nil {
		return err
	}
	l.note(rec)
	return nil
}

func (l *spyLog) Consume(ctx context.Context, handle func(context.Context, store.Record) (store.Verdict, error)) error {
	return l.Log.Consume(ctx, func(ctx context.Context, rec store.Record) (store.Verdict, error) {
		verdict, err := handle(ctx, rec)
		if verdict.Again != nil {
			l.note(*verdict.Again)
		}
		return verdict, err
	})
}

func (l *spyLog) finals(t *testing.T) []store.Final {
	page, err := l.List(t.Context(), store.FinalQuery{Limit: 10_000})
	require.NoError(t, err)
	return page.Finals
}

// A tally counts events by outcome.
type tally struct {
	mu     sync.Mutex
	counts map[redo.Outcome]int
}

func (c *tally) hooks() redo.Hooks {
	return redo.Hooks{Observe: func(_ context.Context, e redo.Report) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.counts == nil {
			c.counts = map[redo.Outcome]int{}
		}
		c.counts[e.Outcome]++
	}}
}

func (c *tally) of(outcome redo.Outcome) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[outcome]
}

func tenantOf(r *http.Request) string { return r.Header.Get("Tenant") }

func newCapture(tb testing.TB, cfg redo.CaptureConfig) *redo.Capture {
	tb.Helper()
	if cfg.Tenant == nil {
		cfg.Tenant = func(*http.Request) string { return "A" }
	}
	capture, err := redo.NewCapture(cfg)
	require.NoError(tb, err)
	return capture
}

func newGuard(tb testing.TB, cfg redo.GuardConfig) *redo.Guard {
	tb.Helper()
	if cfg.Ledger == nil {
		cfg.Ledger = memstore.NewLedger()
	}
	guard, err := redo.NewGuard(cfg)
	require.NoError(tb, err)
	return guard
}

// startReplayer runs a replayer until stop is called or the test ends.
func startReplayer(t *testing.T, cfg redo.ReplayConfig) (stop func()) {
	replayer, err := redo.NewReplayer(cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, replayer.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// call serves one request. header is names and values in turn.
func call(h http.Handler, method, target, body string, header ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func readAll(r io.Reader) string {
	b, _ := io.ReadAll(r)
	return string(b)
}

// stamped returns a context whose stamp is d from now.
func stamped(t *testing.T, d time.Duration) context.Context {
	return redo.WithStamp(t.Context(), redo.Stamp(time.Now().Add(d).UnixNano()))
}
