package main

import (
	"cmp"
	"context"
	"sync"
)

// A group is tasks that run together until one of them returns.
type group struct {
	ctx   context.Context
	stop  context.CancelFunc
	tasks []func(context.Context) error
}

func newGroup(ctx context.Context) *group {
	ctx, stop := context.WithCancel(ctx)
	return &group{ctx: ctx, stop: stop}
}

func (g *group) add(task func(context.Context) error) { g.tasks = append(g.tasks, task) }

// run runs the tasks, and returns the first error once all have ended.
func (g *group) run() (first error) {
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	for _, task := range g.tasks {
		wg.Go(func() {
			err := task(g.ctx)
			mu.Lock()
			defer mu.Unlock()
			first = cmp.Or(first, err)
			g.stop()
		})
	}
	wg.Wait()
	return first
}
