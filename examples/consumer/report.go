package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/fairlane/fairlane/codel"
)

// column gathers one consumer's figures for the next line of the table.
type column struct {
	mu                  sync.Mutex
	done, nacks, window int
	longest             time.Duration
}

func (c *column) hooks() codel.Hooks {
	locked := func(change func()) {
		c.mu.Lock()
		defer c.mu.Unlock()
		change()
	}
	return codel.Hooks{
		Delivered: func(wait time.Duration) { locked(func() { c.done, c.longest = c.done+1, max(c.longest, wait) }) },
		Nacked:    func(codel.Reason, time.Duration) { locked(func() { c.nacks++ }) },
		Window:    func(prefetch int) { locked(func() { c.window = prefetch }) },
	}
}

// take returns the figures as text and starts afresh.
func (c *column) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := fmt.Sprintf(" | %4d %4d %5d %6d", c.done, c.longest.Milliseconds(), c.nacks, c.window)
	c.done, c.nacks, c.longest = 0, 0, 0
	return text
}

// report prints a line each second until the scene or ctx ends.
func report(ctx context.Context, w io.Writer, columns []column) {
	fmt.Fprint(w, "Each second: messages done, the longest wait in the buffer (ms), nacks, and the prefetch.\n\n")
	fmt.Fprintf(w, "%14s", "")
	for _, s := range styles {
		fmt.Fprintf(w, " | %-22s", s.name)
	}
	fmt.Fprintln(w, "\nsecond handler"+strings.Repeat(" | done wait nacks window", len(styles)))

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for at := time.Second; at <= healthyFor+slowFor; at += time.Second {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		handling := healthy
		if at > healthyFor {
			handling = slow
		}
		fmt.Fprintf(w, "%6.0f %7v", at.Seconds(), handling)
		for i := range columns {
			fmt.Fprint(w, columns[i].take())
		}
		fmt.Fprintln(w)
	}
}
