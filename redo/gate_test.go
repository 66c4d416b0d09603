package redo

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGateForgetsOnlyIdleTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(4, 1)
		busy, putOff := g.join("busy"), g.join("put off")
		g.book(putOff, time.Second, 0)
		g.leave(putOff)

		for i := range 20_000 {
			g.leave(g.join(strconv.Itoa(i)))
		}

		assert.Less(t, len(g.tenants), 1100)
		assert.Same(t, busy, g.join("busy"))
		assert.Same(t, putOff, g.join("put off"))
	})
}
