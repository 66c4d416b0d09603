package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/fairlane/fairlane/store"
)

const (
	maxTenant = 256
	maxID     = 1024
	// A full batch of the largest resources is a third of the 100 MB that
	// OpenSearch takes in one request.
	maxResource = 64 << 10
	batchSize   = 500
)

// A write is the whole state of a resource at one time. Both routes make them.
type write struct {
	tenant, id string
	stamp      store.Stamp
	deleted    bool
	resource   json.RawMessage
}

// check refuses what could not be stored exactly as it is.
func (w write) check() error {
	switch {
	case len(w.tenant) > maxTenant:
		return fmt.Errorf("the tenant is over %d bytes", maxTenant)
	case len(w.id) > maxID:
		return fmt.Errorf("the id is over %d bytes", maxID)
	case len(w.resource) > maxResource:
		return fmt.Errorf("the resource is over %d bytes", maxResource)
	case !utf8.ValidString(w.tenant) || !utf8.ValidString(w.id) || !utf8.Valid(w.resource):
		// JSON would turn different bytes into the same U+FFFD.
		return errors.New("the tenant, id or resource is not UTF-8")
	case w.deleted:
		return nil
	case !bytes.HasPrefix(bytes.TrimSpace(w.resource), []byte("{")) || !json.Valid(w.resource):
		return errors.New("the resource is not a JSON object")
	}
	return nil
}

// A document is what the index keeps of a write.
//
// A delete leaves a document too, marked as deleted. OpenSearch forgets the
// version of one that is really deleted after index.gc_deletes, or sooner if it
// restarts, and a late retry would then bring the resource back.
type document struct {
	Tenant   string          `json:"tenant"`
	ID       string          `json:"id"`
	Deleted  int64           `json:"deleted,omitempty"` // when, in milliseconds since 1970
	Resource json.RawMessage `json:"resource,omitempty"`
}

func (w write) document() document {
	if w.deleted {
		return document{Tenant: w.tenant, ID: w.id, Deleted: max(time.Duration(w.stamp).Milliseconds(), 1)}
	}
	return document{Tenant: w.tenant, ID: w.id, Resource: w.resource}
}

// documentID is safe in a URL and a bulk line, and within OpenSearch's 512
// bytes. The length keeps ("a", "bc") apart from ("ab", "c").
func documentID(tenant, id string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(tenant), tenant, id)))
}
