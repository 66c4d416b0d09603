package memstore

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/fairlane/fairlane/internal/status"
	"github.com/fairlane/fairlane/store"
)

// A final is a final failure with what its redrive needs.
type final struct {
	store.Final
	plan   *store.Plan // its tenant may be forgotten by then
	latest bool
}

// A finalList holds final failures, oldest first. An ID is a serial in decimal.
type finalList struct {
	slots   []finalSlot
	removed int
}

type finalSlot struct {
	serial uint64
	final  *final // nil once removed
}

func (fl *finalList) search(serial uint64) (int, bool) {
	return slices.BinarySearchFunc(fl.slots, serial, func(s finalSlot, serial uint64) int { return cmp.Compare(s.serial, serial) })
}

func (fl *finalList) find(id string) *finalSlot {
	serial, _ := strconv.ParseUint(id, 10, 64) // on an error it is no failure's serial
	if i, ok := fl.search(serial); ok && fl.slots[i].final != nil {
		return &fl.slots[i]
	}
	return nil
}

func (fl *finalList) remove(id string) *final {
	slot := fl.find(id)
	if slot == nil {
		return nil
	}
	f := slot.final
	slot.final = nil
	if fl.removed++; fl.removed > len(fl.slots)/2 {
		fl.slots, fl.removed = slices.Clone(slices.DeleteFunc(fl.slots, func(s finalSlot) bool { return s.final == nil })), 0
	}
	return f
}

func (q *Queue) addFinal(t *tenant, it *item, result *store.Result) {
	serial := q.nextSerial()
	q.finals.slots = append(q.finals.slots, finalSlot{serial, &final{
		Final: store.Final{
			ID: strconv.FormatUint(serial, 10), Message: copyMessage(it.msg), Tier: t.plan.Tier,
			Reason: result.Reason, Error: result.Error, Time: time.Now().Round(0),
		},
		plan: t.plan, latest: it.latest,
	}})
}

func (f *final) copy() store.Final {
	c := f.Final
	c.Message = copyMessage(c.Message)
	return c
}

// List implements [store.Finals].
func (q *Queue) List(_ context.Context, query store.FinalQuery) (store.FinalPage, error) {
	var page store.FinalPage
	serial, err := strconv.ParseUint(cmp.Or(query.Cursor, "0"), 10, 63)
	if err != nil {
		return page, store.ErrCursor
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	from, _ := q.finals.search(serial + 1)
	for _, s := range q.finals.slots[from:] {
		if s.final == nil || !query.Filter.Match(s.final.Final) {
			continue
		}
		if n := len(page.Finals); n == status.PageSize(query.Limit) {
			page.Next = page.Finals[n-1].ID
			break
		}
		page.Finals = append(page.Finals, s.final.copy())
	}
	return page, nil
}

// Count implements [store.Finals].
func (q *Queue) Count(_ context.Context, filter store.FinalFilter) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for _, s := range q.finals.slots {
		if s.final != nil && filter.Match(s.final.Final) {
			n++
		}
	}
	return n, nil
}

// Get implements [store.Finals].
func (q *Queue) Get(_ context.Context, id string) (store.Final, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	slot := q.finals.find(id)
	if slot == nil {
		return store.Final{}, store.ErrNotFound
	}
	return slot.final.copy(), nil
}

// Redrive implements [store.Finals].
func (q *Queue) Redrive(_ context.Context, ids ...string) (int, error) {
	q.lock()
	defer q.wakeAndUnlock()
	n := 0
	for _, id := range ids {
		if f := q.finals.remove(id); f != nil {
			t := q.tenant(f.Message.Tenant)
			q.adopt(t, f.plan)
			q.accept(t, &item{msg: f.Message, latest: f.latest, retry: true})
			q.place(t)
			n++
		}
	}
	return n, nil
}

// Discard implements [store.Finals].
func (q *Queue) Discard(_ context.Context, ids ...string) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for _, id := range ids {
		if q.finals.remove(id) != nil {
			n++
		}
	}
	return n, nil
}
