package codel

// ring is a first-in, first-out queue that reuses its memory.
type ring[T any] struct {
	items     []T // its length is zero or a power of two
	head, len int
}

// at returns the i-th oldest item. The pointer is good until the next push or pop.
func (r *ring[T]) at(i int) *T {
	return &r.items[(r.head+i)&(len(r.items)-1)]
}

func (r *ring[T]) push(item T) {
	if r.len == len(r.items) {
		grown := make([]T, max(2*r.len, 16))
		n := copy(grown, r.items[r.head:])
		copy(grown[n:], r.items[:r.head])
		r.items, r.head = grown, 0
	}
	*r.at(r.len) = item
	r.len++
}

func (r *ring[T]) pop() T {
	var zero T
	item := *r.at(0)
	*r.at(0) = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.len--
	return item
}

// remove takes out the i-th oldest item, in time proportional to i.
func (r *ring[T]) remove(i int) {
	for ; i > 0; i-- {
		*r.at(i) = *r.at(i - 1)
	}
	r.pop()
}
