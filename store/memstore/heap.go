package memstore

import "slices"

// A heap is a priority queue whose items can be moved and removed. Each item
// keeps its own position, plus one, so that zero means "not in the heap". Keys
// are compared by their difference, so they may wrap around.
//
// container/heap would cost an interface call for each comparison, and a cache
// miss to reach each key.
type heap[T any] []heapNode[T]

type heapNode[T any] struct {
	key  int64
	tie  uint64
	item T
	pos  *int
}

func (n *heapNode[T]) before(m *heapNode[T]) bool {
	d := n.key - m.key
	return d < 0 || d == 0 && n.tie < m.tie
}

// set adds item, or moves it if *pos says that it is there.
func (h *heap[T]) set(item T, pos *int, key int64, tie uint64) {
	if *pos == 0 {
		*h = append(*h, heapNode[T]{})
		*pos = len(*h)
	}
	h.settle(*pos-1, heapNode[T]{key, tie, item, pos})
}

// remove takes out the item at *pos, if there is one.
func (h *heap[T]) remove(pos *int) {
	if *pos == 0 {
		return
	}
	i, n := *pos-1, len(*h)-1
	last := (*h)[n]
	(*h)[n], *h, *pos = heapNode[T]{}, (*h)[:n], 0
	if i < n {
		h.settle(i, last)
	}
	if n > 16 && n < cap(*h)/4 {
		*h = slices.Clone(*h)
	}
}

// settle puts node where it belongs, starting from the vacant index i.
func (h *heap[T]) settle(i int, node heapNode[T]) {
	const arity = 4 // half the depth of a binary heap
	nodes := *h
	move := func(from int) {
		nodes[i] = nodes[from]
		*nodes[i].pos, i = i+1, from
	}
	for i > 0 && node.before(&nodes[(i-1)/arity]) {
		move((i - 1) / arity)
	}
	for first := arity*i + 1; first < len(nodes); first = arity*i + 1 {
		least := first
		for c := first + 1; c < min(first+arity, len(nodes)); c++ {
			if nodes[c].before(&nodes[least]) {
				least = c
			}
		}
		if !nodes[least].before(&node) {
			break
		}
		move(least)
	}
	nodes[i], *node.pos = node, i+1
}
