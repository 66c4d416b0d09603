package memstore_test

import (
	"testing"

	"github.com/fairlane/fairlane/store"
	"github.com/fairlane/fairlane/store/memstore"
	"github.com/fairlane/fairlane/store/storetest"
)

func TestLog(t *testing.T) {
	storetest.Log(t, storetest.LogConfig{New: func(*testing.T) store.Log { return memstore.NewLog() }, Virtual: true})
}
