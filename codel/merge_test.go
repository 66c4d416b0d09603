package codel

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestMergerOrdersTwoStreamsAndGetsPastALostTag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMerger()
		m.add(2)
		var order []uint64
		var streams sync.WaitGroup
		for _, tags := range [][]uint64{{3, 5, 7}, {1, 2, 4}} {
			streams.Go(func() {
				defer m.add(-1)
				for _, tag := range tags {
					m.await(tag)
					order = append(order, tag)
					m.passed(tag)
				}
			})
			synctest.Wait()
		}
		streams.Wait()
		assert.Equal(t, []uint64{1, 2, 3, 4, 5, 7}, order)
	})
}
