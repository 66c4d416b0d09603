package redo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

// ReplayConfig configures a [Replayer].
type ReplayConfig struct {
	// Log has the requests. It is required.
	Log store.Log
	// Handler serves the replays, and is required. It sees the path that the
	// client sent. To reach a server in another process, give a [Forwarder].
	Handler http.Handler
	// Prepare restores the host's identity, since credentials are not kept. It
	// returns r, or a request whose context derives from r's. An error counts as
	// the replay's.
	Prepare func(r *http.Request, tenant string) (*http.Request, error)

	// Retry is asked after each failure, that of the live request included, with
	// the method as Kind. The default is that of [retry.Config].
	Retry retry.Policy
	// Tier names a tenant's tier, for Retry and in events. The Tier method of
	// qos.Plans fits.
	Tier func(ctx context.Context, tenant string) string
	// Admit spends one of the tenant's retries, or says how soon it will have
	// one. The AllowRetry method of qos.Limiter fits. The default admits all.
	Admit func(ctx context.Context, tenant string) (ok bool, retryAfter time.Duration)
	// Sink takes the final failures. Without one, or if it refuses, they stay
	// with the log, as a record that the log cannot read always does.
	Sink retry.Sink

	// Workers is the most replays at once, by default 32. TenantWorkers is the
	// most for one tenant, by default a quarter of Workers. Tenants' second and
	// later replays together take no more than half, unless TenantWorkers is more.
	Workers, TenantWorkers int
	// Timeout ends a replay's context. The default is 30 seconds.
	Timeout time.Duration
	// Grace is how long a replay may go on after a shutdown or rebalance begins.
	// The default is 2 seconds. One that is cut short uses up no attempt.
	Grace time.Duration

	Hooks  Hooks
	Logger *slog.Logger // slog.Default() if nil
}

// A Replayer sends the requests in a log through a handler again.
//
// A 2xx is done, Fail(ctx, ErrStale) is superseded, and a 4xx other than 408
// and 429 is final. The rest follow the retry policy, and come no sooner than
// their Retry-After, up to [retry.MaxWait]. A request that has to wait goes back
// to the log, and so holds up no other.
type Replayer struct {
	cfg    ReplayConfig
	engine *retry.Engine
	gate   *gate
}

// NewReplayer returns a replayer.
func NewReplayer(cfg ReplayConfig) (*Replayer, error) {
	switch {
	case cfg.Log == nil:
		return nil, errors.New("redo: ReplayConfig.Log is required")
	case cfg.Handler == nil:
		return nil, errors.New("redo: ReplayConfig.Handler is required")
	case cfg.Workers < 0:
		return nil, fmt.Errorf("redo: ReplayConfig.Workers is negative: %d", cfg.Workers)
	case cfg.TenantWorkers < 0:
		return nil, fmt.Errorf("redo: ReplayConfig.TenantWorkers is negative: %d", cfg.TenantWorkers)
	case cfg.Timeout < 0:
		return nil, fmt.Errorf("redo: ReplayConfig.Timeout is negative: %v", cfg.Timeout)
	case cfg.Grace < 0:
		return nil, fmt.Errorf("redo: ReplayConfig.Grace is negative: %v", cfg.Grace)
	}
	engine, err := retry.New(retry.Config{Policy: cfg.Retry})
	if err != nil {
		return nil, fmt.Errorf("redo: ReplayConfig.Retry: %w", err)
	}
	cfg.Workers = cmp.Or(cfg.Workers, 32)
	cfg.TenantWorkers = min(cmp.Or(cfg.TenantWorkers, cfg.Workers/4, 1), cfg.Workers)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.Grace = cmp.Or(cfg.Grace, 2*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &Replayer{cfg: cfg, engine: engine, gate: newGate(cfg.Workers, cfg.TenantWorkers)}, nil
}

// Run replays until ctx ends, waits for the replays under way, and returns nil.
// It rides out outages of the log. Any number of replayers may share a log.
func (p *Replayer) Run(ctx context.Context) error {
	if err := p.cfg.Log.Consume(ctx, p.handle); err != nil {
		return fmt.Errorf("redo: %w", err)
	}
	return nil
}

// handle takes a record one step further.
func (p *Replayer) handle(ctx context.Context, rec store.Record) (store.Verdict, error) {
	msg := &rec.Message
	e := Report{ID: msg.ID, Tenant: msg.Tenant, Method: msg.Kind, Attempt: msg.Attempt}
	if p.cfg.Tier != nil {
		e.Tier = p.cfg.Tier(ctx, msg.Tenant)
	}
	if rec.Unreadable { // it stays with the log, where a later version can redrive it
		e.Outcome, e.Reason, e.Err = OutcomeFinal, rec.Failure.Reason, unflatten(rec.Failure)
		p.cfg.Hooks.observe(ctx, e)
		return store.Verdict{}, nil
	}
	if f := rec.Failure; f != nil { // the live request's, which is decided here
		e.Err = unflatten(f)
		if !p.schedule(&rec, &e, f.Time) {
			return p.giveUp(ctx, rec, e, f.Error), nil
		}
		if time.Until(rec.Due) > 0 {
			return again(rec), nil
		}
		e.Attempt, e.Reason, e.Err = msg.Attempt, "", nil
	}

	t := p.gate.join(msg.Tenant)
	defer p.gate.leave(t)
	s, spacing, err := p.gate.enter(ctx, t)
	if err != nil {
		return store.Verdict{}, err
	}
	if spacing > 0 {
		e.Outcome, rec.Due = OutcomeCrowded, p.gate.book(t, spacing, time.Since(rec.Began))
		p.cfg.Hooks.observe(ctx, e)
		return again(rec), nil
	}
	if p.cfg.Admit != nil {
		if ok, wait := p.cfg.Admit(ctx, msg.Tenant); !ok {
			p.gate.exit(s, 0)
			e.Outcome, rec.Due = OutcomeThrottled, p.gate.bookToken(t, wait, time.Since(rec.Began))
			p.cfg.Hooks.observe(ctx, e)
			return again(rec), nil
		}
	}
	return p.replay(ctx, rec, e, s)
}

func again(rec store.Record) store.Verdict { return store.Verdict{Again: &rec} }

// A replay is the memory of one, in a single allocation.
type replay struct {
	attempt  attempt
	body     replayBody
	response recorder
}

type replayBody struct{ bytes.Reader }

func (*replayBody) Close() error { return nil }

// replay makes an attempt in s, and gives s back.
func (p *Replayer) replay(ctx context.Context, rec store.Record, e Report, s seat) (store.Verdict, error) {
	start := time.Now()
	e.Replayed, e.Waited = true, max(start.Sub(cmp.Or(rec.Due, rec.Began)), 0)
	header := replayHeaderOf(rec.Message)
	traced := ctx
	if p.cfg.Hooks.Start != nil {
		traced = p.cfg.Hooks.Start(ctx, e, header)
	}

	// A write that is cut short has an unknown effect, so it gets time to finish.
	limited, cancel := context.WithTimeout(context.WithoutCancel(traced), p.cfg.Timeout)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(p.cfg.Grace, cancel) })
	e.Err = p.serve(limited, rec.Message, header)
	stop()
	cancel()
	e.Worked = time.Since(start)
	p.gate.exit(s, e.Worked)

	var verdict store.Verdict
	switch w := weigh(e.Err); {
	case w == noFailure:
		e.Outcome = OutcomeDone
	case w == superseded:
		e.Outcome = OutcomeSuperseded
	case ctx.Err() != nil:
		e.Outcome = OutcomeInterrupted
		p.cfg.Hooks.observe(traced, e)
		return verdict, ctx.Err()
	case p.schedule(&rec, &e, time.Now()):
		e.Outcome, verdict = OutcomeRetried, again(rec)
	default:
		return p.giveUp(traced, rec, e, errorText(e.Err, header)), nil
	}
	p.cfg.Hooks.observe(traced, e)
	return verdict, nil
}

func replayHeaderOf(msg store.Message) http.Header {
	header := make(http.Header, len(msg.Header))
	for name, values := range msg.Header {
		if name != "Host" {
			header[name] = strings.Split(values, "\n")
		}
	}
	return header
}

func (p *Replayer) serve(ctx context.Context, msg store.Message, header http.Header) error {
	target, err := url.ParseRequestURI(msg.Key)
	if err != nil {
		return retry.Permanent(retry.Because(retry.ReasonUnreadable, err))
	}
	x := &replay{attempt: attempt{Context: ctx, stamp: msg.Stamp, id: msg.ID}}
	x.body.Reset(msg.Body)
	r := (&http.Request{
		Method: msg.Kind, URL: target, RequestURI: msg.Key, Host: msg.Header["Host"],
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: &x.body, ContentLength: int64(len(msg.Body)),
	}).WithContext(&x.attempt)
	if len(msg.Body) == 0 {
		r.Body = http.NoBody
	}
	if p.cfg.Prepare == nil {
		return x.response.serve(p.cfg.Handler, r, &x.attempt)
	}
	return x.response.serve(p.prepared(msg.Tenant), r, &x.attempt)
}

// prepared returns the handler behind Prepare.
func (p *Replayer) prepared(tenant string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ready, err := p.cfg.Prepare(r, tenant)
		switch {
		case err != nil:
			Fail(r.Context(), fmt.Errorf("prepare: %w", err))
		case ready == nil || attemptFrom(ready.Context()) != attemptFrom(r.Context()):
			// It would pass for a new request, and overwrite newer ones.
			Fail(r.Context(), errors.New("redo: ReplayConfig.Prepare returned a request without the replay's context"))
		default:
			p.cfg.Handler.ServeHTTP(w, ready)
		}
	})
}

// schedule decides on e's failure, which happened at the given time, and notes
// its reason in e. If another try follows it makes rec that try.
func (p *Replayer) schedule(rec *store.Record, e *Report, at time.Time) (again bool) {
	d := p.engine.Decide(failureOf(*rec, *e, at))
	e.Reason = d.Reason
	if !d.Again {
		return false
	}
	rec.Failure, rec.Due = nil, at.Add(d.Wait)
	if !d.Postponed {
		rec.Message.Attempt++
	}
	return true
}

func failureOf(rec store.Record, e Report, at time.Time) retry.Failure {
	return retry.Failure{
		Tenant: e.Tenant, Tier: e.Tier, Kind: e.Method, Reason: e.Reason,
		Attempt: e.Attempt, Age: max(at.Sub(rec.Began), 0), Err: e.Err,
	}
}

// giveUp hands a final failure to the sink, or else to the log. text is that of
// e's error, fit to be stored.
func (p *Replayer) giveUp(ctx context.Context, rec store.Record, e Report, text string) store.Verdict {
	msg, now := rec.Message, time.Now()
	e.Outcome = OutcomeFinal
	p.cfg.Hooks.observe(ctx, e)
	p.cfg.Logger.WarnContext(ctx, "redo: a request has failed for good",
		"id", e.ID, "tenant", e.Tenant, "attempt", e.Attempt, "reason", e.Reason)
	if p.cfg.Sink != nil {
		job := retry.Job{
			ID: msg.ID, Tenant: msg.Tenant, Tier: e.Tier, Kind: msg.Kind,
			Key: msg.Key, Header: msg.Header, Body: msg.Body, Stamp: int64(msg.Stamp),
		}
		e.Err = &retoldError{text, e.Err}
		ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
		defer cancel()
		err := p.cfg.Sink.Put(ctx, retry.Final{Job: job, Failure: failureOf(rec, e, now), Time: now})
		if err == nil {
			return store.Verdict{}
		}
		p.cfg.Logger.ErrorContext(ctx, "redo: the sink refused a final failure; the log keeps it", "id", e.ID, "error", err)
	}
	return store.Verdict{Final: &store.Final{Message: msg, Tier: e.Tier, Reason: e.Reason, Error: text, Time: now}}
}

// A retoldError is an error under another text.
type retoldError struct {
	text string
	err  error
}

func (e *retoldError) Error() string { return e.text }
func (e *retoldError) Unwrap() error { return e.err }
