package redo_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store/memstore"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// The first write fails and is kept. The second succeeds, so the replay of the
// first changes nothing.
func Example() {
	requests := memstore.NewLog()
	guard := must(redo.NewGuard(redo.GuardConfig{Ledger: memstore.NewLedger()}))
	name, down := "", true
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		redo.Fail(r.Context(), guard.Apply(r.Context(), "A01", r.URL.Path, func(context.Context) error {
			if down {
				return errors.New("the backend is down")
			}
			name = r.URL.Query().Get("name")
			return nil
		}))
	})

	capture := must(redo.NewCapture(redo.CaptureConfig{Log: requests, Tenant: func(*http.Request) string { return "A01" }}))
	for _, value := range []string{"name1", "name2"} {
		w := httptest.NewRecorder()
		capture.Wrap(api).ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/r1?name="+value, nil))
		fmt.Println(value, w.Code)
		down = false
	}

	ctx, stop := context.WithCancel(context.Background())
	replayer := must(redo.NewReplayer(redo.ReplayConfig{
		Log: requests, Handler: api, Retry: retry.Backoff{Retries: 2},
		Hooks: redo.Hooks{Observe: func(_ context.Context, e redo.Report) {
			fmt.Println("replay:", e.Outcome)
			stop()
		}},
	}))
	if err := replayer.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("name:", name)
	// Output:
	// name1 202
	// name2 200
	// replay: superseded
	// name: name2
}

// A backend that compares versions needs no Guard. This one answers as
// OpenSearch's _bulk does under version_type=external.
func ExampleStampFrom() {
	type item struct {
		ID     string
		Status int
	}
	bulk := func(version int64) []item {
		fmt.Println("version", version)
		return []item{{"a", 201}, {"b", 409}, {"c", 429}}
	}
	ctx := redo.WithStamp(context.Background(), 1700000000000000001)

	failed := redo.BatchError{}
	for _, item := range bulk(int64(redo.StampFrom(ctx))) {
		switch {
		case item.Status == http.StatusTooManyRequests || item.Status >= 500:
			failed[item.ID] = retry.Because("index_busy", fmt.Errorf("status %d", item.Status))
		case item.Status == http.StatusConflict:
			failed[item.ID] = redo.ErrStale
		case item.Status >= 400:
			failed[item.ID] = retry.Permanent(fmt.Errorf("status %d", item.Status))
		}
	}
	redo.Fail(ctx, failed)

	fmt.Println(failed)
	// Output:
	// version 1700000000000000001
	// resource "c": status 429 (and 1 more)
}

// A second try of a batch writes only what the first could not.
func ExampleGuard_ApplyAll() {
	guard := must(redo.NewGuard(redo.GuardConfig{Ledger: memstore.NewLedger()}))
	ctx := redo.WithStamp(context.Background(), redo.Stamp(time.Now().UnixNano()))
	for _, failure := range []error{errors.New("shard is busy"), nil, nil} {
		err := guard.ApplyAll(ctx, "A01", []string{"a", "b", "c"}, func(_ context.Context, fresh []string) error {
			fmt.Println("writing", fresh)
			return redo.BatchError{"b": failure}
		})
		fmt.Println(err)
	}
	// Output:
	// writing [a b c]
	// resource "b": shard is busy
	// writing [b]
	// <nil>
	// redo: the resource already has this write or a later one
}

// A replayer in a process of its own sends its replays to the web server.
func ExampleNewForwarder() {
	requests, secret, serviceToken := memstore.NewLog(), []byte("from your secret store"), "token"
	capture := must(redo.NewCapture(redo.CaptureConfig{
		Log: requests, Secrets: [][]byte{secret}, Tenant: func(*http.Request) string { return "A01" },
	}))
	api := capture.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Tenant") == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	server := httptest.NewServer(api)
	defer server.Close()
	api.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, "/r1", nil))

	forwarder := must(redo.NewForwarder(redo.ForwardConfig{URL: server.URL, Secret: secret}))
	cfg := redo.ReplayConfig{
		Log:     requests,
		Handler: forwarder,
		Prepare: func(r *http.Request, tenant string) (*http.Request, error) {
			r.Header.Set("Authorization", "Bearer "+serviceToken)
			r.Header.Set("Tenant", tenant)
			return r, nil
		},
	}

	ctx, stop := context.WithCancel(context.Background())
	cfg.Hooks.Observe = func(_ context.Context, e redo.Report) { fmt.Println(e.Method, e.Outcome); stop() }
	fmt.Println(must(redo.NewReplayer(cfg)).Run(ctx))
	// Output:
	// DELETE done
	// <nil>
}
