package redisstore

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/store"
)

var (
	//go:embed lua/ledger.lua
	ledgerLua string
	//go:embed lua/ledger_acquire.lua
	ledgerAcquireLua string
	//go:embed lua/ledger_renew.lua
	ledgerRenewLua string
	//go:embed lua/ledger_release.lua
	ledgerReleaseLua string
)

// LedgerConfig configures a [Ledger].
type LedgerConfig struct {
	// Client is required, and stays the host's to close.
	Client redis.UniversalClient
	// Prefix begins every key, as "<prefix>:ledger:". The default is "fairlane".
	Prefix string
}

// A Ledger is a [store.Ledger] in Redis 7 or Valkey. It has a key for each
// resource that was written lately. In a cluster a tenant's keys share a slot,
// so that a batch is one step.
//
// A ledger that loses data lets older writes through: turn on persistence.
type Ledger struct {
	client                  redis.UniversalClient
	prefix                  string
	acquire, renew, release *redis.Script
}

var _ store.Ledger = (*Ledger)(nil)

// NewLedger returns a ledger. It refuses a server that may evict keys.
func NewLedger(ctx context.Context, cfg LedgerConfig) (*Ledger, error) {
	if cfg.Client == nil {
		return nil, errors.New("redisstore: LedgerConfig.Client is required")
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, fmt.Errorf("redisstore: LedgerConfig.Prefix %q has a brace, which would choose the cluster slot", cfg.Prefix)
	}
	if err := checkEviction(ctx, cfg.Client); err != nil {
		return nil, err
	}
	// A full server refuses new writes, but lets those under way finish.
	const refuseWhenFull, allowWhenFull = "#!lua\n", "#!lua flags=allow-oom\n"
	return &Ledger{
		client:  cfg.Client,
		prefix:  cmp.Or(cfg.Prefix, "fairlane") + ":ledger:",
		acquire: redis.NewScript(refuseWhenFull + ledgerLua + ledgerAcquireLua),
		renew:   redis.NewScript(allowWhenFull + ledgerLua + ledgerRenewLua),
		release: redis.NewScript(allowWhenFull + ledgerLua + ledgerReleaseLua),
	}, nil
}

// Acquire implements [store.Ledger].
func (l *Ledger) Acquire(ctx context.Context, h store.Hold) ([]store.Standing, error) {
	codes, err := l.run(ctx, l.acquire, h, nil).Int64Slice()
	if err != nil {
		return nil, ledgerError("acquire", err)
	}
	standings := make([]store.Standing, len(codes))
	for i, code := range codes {
		standings[i] = store.Standing(code)
	}
	return standings, nil
}

// Renew implements [store.Ledger].
func (l *Ledger) Renew(ctx context.Context, h store.Hold) error {
	held, err := l.run(ctx, l.renew, h, nil).Bool()
	if err == nil && !held {
		err = store.ErrLeaseLost
	}
	return ledgerError("renew", err)
}

// Release implements [store.Ledger].
func (l *Ledger) Release(ctx context.Context, h store.Hold, effects []store.Effect) error {
	if len(effects) != len(h.Resources) {
		return fmt.Errorf("redisstore: %d effects for %d resources", len(effects), len(h.Resources))
	}
	codes := make([]byte, len(effects))
	for i, effect := range effects {
		codes[i] = byte(effect)
	}
	return ledgerError("release", l.run(ctx, l.release, h, codes).Err())
}

func (l *Ledger) run(ctx context.Context, script *redis.Script, h store.Hold, effects []byte) *redis.Cmd {
	tenant := l.prefix + "{" + url.QueryEscape(h.Tenant) + "}:"
	keys := make([]string, len(h.Resources))
	for i, resource := range h.Resources {
		keys[i] = tenant + resource
	}
	stamp := fmt.Sprintf("%019d", max(h.Stamp, 0))
	return script.Run(ctx, l.client, keys, h.ID, stamp, ledgerMillis(h.TTL), ledgerMillis(h.Keep), effects)
}

// ledgerMillis rounds up, and allows for the script's clock being rounded down.
func ledgerMillis(d time.Duration) int64 { return d.Milliseconds() + 2 }

func ledgerError(doing string, err error) error {
	if err == nil {
		return nil
	}
	if redis.HasErrorPrefix(err, "LEDGERVERSION") {
		err = store.ErrVersion
	}
	return fmt.Errorf("redisstore: %s a hold: %w", doing, err)
}
