package main

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
)

type cell struct{ done, wait, nacks, window int }

// lastLine runs the scene and reads the figures of its last second.
func lastLine(t *testing.T, url string) (cells [3]cell) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, url))
	t.Log(out.String())
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	for i, text := range strings.Split(lines[len(lines)-1], "|")[1:] {
		c := &cells[i]
		_, err := fmt.Sscan(text, &c.done, &c.wait, &c.nacks, &c.window)
		require.NoError(t, err)
	}
	return cells
}

func TestOnlyTheFixedPrefetchWaitsLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cells := lastLine(t, "")
		assert.Equal(t, 1900, cells[0].wait)
		assert.Less(t, cells[1].wait, 300)
		assert.Positive(t, cells[1].nacks)
		assert.Less(t, cells[2].wait, 50)
		assert.Zero(t, cells[2].nacks)
	})
}

func TestSceneRunsOnRabbitMQ(t *testing.T) {
	cells := lastLine(t, testserver.NewRabbitMQ(t).URL)
	assert.Positive(t, cells[1].nacks)
	assert.Less(t, cells[2].wait, cells[0].wait)
}
