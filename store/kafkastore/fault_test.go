package kafkastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
)

// childEnv makes the test binary a replayer. It holds a broker and a server's URL.
const childEnv = "KAFKASTORE_TEST_REPLAYER"

var secret = []byte("a secret for tests alone")

func runChild(spec string) error {
	go func() { // it ends with its parent
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	broker, url, _ := strings.Cut(spec, " ")
	log, err := NewLog(context.Background(), Config{Brokers: []string{broker}, SessionTimeout: 6 * time.Second})
	if err != nil {
		return err
	}
	forwarder, err := redo.NewForwarder(redo.ForwardConfig{URL: url, Secret: secret})
	if err != nil {
		return err
	}
	replayer, err := redo.NewReplayer(redo.ReplayConfig{
		Log: log, Handler: forwarder, Retry: retry.Backoff{Retries: 2, Initial: 600 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	return replayer.Run(context.Background())
}

func startChild(t *testing.T, broker, url string) (kill func()) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.Command(self)
	child.Env = append(os.Environ(), childEnv+"="+broker+" "+url)
	_, err = child.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	kill = sync.OnceFunc(func() {
		assert.NoError(t, child.Process.Kill())
		assert.ErrorContains(t, child.Wait(), "killed")
	})
	t.Cleanup(kill)
	return kill
}

// A site is a guarded API. A body of "ok" succeeds. Others fail live, and then
// a number that is a multiple of 5 always fails, and any other once more.
type site struct {
	guard   *redo.Guard
	replays atomic.Int64

	mu          sync.Mutex
	tries       map[string]int
	settled     map[string]bool // applied or superseded, by id
	stamps      map[string]redo.Stamp
	overwritten int
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, id := r.Context(), redo.IDFrom(r.Context())
	body, _ := io.ReadAll(r.Body)
	n, _ := strconv.Atoi(string(body))
	s.mu.Lock()
	s.tries[id]++
	try := s.tries[id]
	s.mu.Unlock()
	if try > 1 {
		s.replays.Add(1)
		time.Sleep(20 * time.Millisecond) // so that each fault finds some under way
	}
	if string(body) != "ok" && (n%5 == 0 || try <= 2) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	err := s.guard.Apply(ctx, "A", r.URL.Path, func(ctx context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if redo.StampFrom(ctx) <= s.stamps[r.URL.Path] {
			s.overwritten++
		}
		s.stamps[r.URL.Path] = redo.StampFrom(ctx)
		return nil
	})
	redo.Fail(ctx, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled[id] = s.settled[id] || err == nil || errors.Is(err, redo.ErrStale)
}

func TestNothingAcceptedIsLostToARebalanceAKillOrABrokerRestart(t *testing.T) {
	t.Parallel()
	kafka := testserver.NewKafka(t)
	log := newLog(t, Config{Brokers: []string{kafka.Addr}, Partitions: 4})
	guard, err := redo.NewGuard(redo.GuardConfig{Ledger: memstore.NewLedger()})
	require.NoError(t, err)
	capture, err := redo.NewCapture(redo.CaptureConfig{
		Log: log, Secrets: [][]byte{secret}, Tenant: func(r *http.Request) string { return r.URL.Path[:2] },
	})
	require.NoError(t, err)
	s := &site{guard: guard, tries: map[string]int{}, settled: map[string]bool{}, stamps: map[string]redo.Stamp{}}
	api := capture.Wrap(s)
	web := httptest.NewServer(api)
	t.Cleanup(web.Close)
	put := func(resource int, body string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodPut, fmt.Sprint("/", resource), strings.NewReader(body)))
		return w
	}

	var accepted []string
	stopClient := background(t, func(ctx context.Context) error {
		for n := 1; ctx.Err() == nil; n++ {
			if w := put(n%97, strconv.Itoa(n)); w.Code == http.StatusAccepted {
				accepted = append(accepted, w.Header().Get(redo.IDHeader))
			}
			if n%3 == 0 {
				put(n%97, "ok")
			}
			sleep(ctx, 10*time.Millisecond)
		}
		return nil
	})
	progress := func(n int64) {
		t.Helper()
		want := s.replays.Load() + n
		require.Eventually(t, func() bool { return s.replays.Load() >= want }, patience, 10*time.Millisecond)
	}

	kill := startChild(t, kafka.Addr, web.URL)
	progress(50)
	startChild(t, kafka.Addr, web.URL)
	progress(300)
	kill()
	progress(20)

	require.NoError(t, kafka.Kill())
	start := time.Now()
	require.Equal(t, http.StatusServiceUnavailable, put(0, "1").Code, "Kafka is down")
	t.Logf("with Kafka down, the real failure came after %v", time.Since(start))
	require.Less(t, time.Since(start), 10*time.Second)
	require.Equal(t, http.StatusOK, put(0, "ok").Code)
	require.NoError(t, kafka.Restart())
	require.Eventually(t, func() bool { return put(0, "1").Code == http.StatusAccepted }, patience, 100*time.Millisecond)
	progress(50)
	stopClient()

	finals := map[string]bool{}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		page, err := log.List(t.Context(), store.FinalQuery{Limit: len(accepted)})
		require.NoError(c, err)
		for _, f := range page.Finals {
			finals[f.Message.ID] = true
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range accepted {
			require.True(c, s.settled[id] || finals[id], "request %s is lost", id)
		}
		require.Zero(c, s.overwritten)
	}, patience, 250*time.Millisecond)
	require.NotEmpty(t, finals)
	t.Logf("%d accepted, %d final, %d replays", len(accepted), len(finals), s.replays.Load())
}
