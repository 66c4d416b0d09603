// Package unittest is a small handler with the tests that its author might
// write: of the handler, the plans and the retry rules, with no server and no
// real waiting. docs/testing.md walks through them.
package unittest

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

// An Indexer copies changed documents into a search index.
type Indexer struct {
	Put func(ctx context.Context, tenant, id string, doc []byte) error
}

// Handle is a [qos.Handler].
func (ix Indexer) Handle(ctx context.Context, m qos.Message) error {
	if !json.Valid(m.Body) {
		return retry.Permanent(retry.Because("mapping", errors.New("the document is not JSON")))
	}
	return ix.Put(ctx, m.Tenant, m.Key, m.Body)
}
