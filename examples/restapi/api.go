package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store"
)

type resource struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type api struct {
	guard  *redo.Guard
	db     *backend
	finals store.Finals
}

func (a *api) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /resources/{id}", a.get)
	mux.HandleFunc("PUT /resources/{id}", a.put)
	mux.HandleFunc("DELETE /resources/{id}", func(w http.ResponseWriter, r *http.Request) { a.write(w, r, "") })
	mux.HandleFunc("POST /resources", a.batch)
	mux.HandleFunc("GET /finals", a.listFinals)
	mux.HandleFunc("POST /backend/down", func(http.ResponseWriter, *http.Request) { a.db.down.Store(true) })
	mux.HandleFunc("POST /backend/up", func(http.ResponseWriter, *http.Request) { a.db.down.Store(false) })
	return mux
}

func (a *api) get(w http.ResponseWriter, r *http.Request) {
	name, ok := a.db.get(tenantOf(r), r.PathValue("id"))
	if !ok {
		http.NotFound(w, r)
		return
	}
	answer(w, r, resource{r.PathValue("id"), name}, nil)
}

func (a *api) put(w http.ResponseWriter, r *http.Request) {
	res, err := decode[resource](w, r)
	if err == nil && res.Name == "" {
		err = retry.Permanent(errors.New("the resource has no name"))
	}
	if err != nil {
		answer(w, r, nil, err)
		return
	}
	a.write(w, r, res.Name)
}

func (a *api) write(w http.ResponseWriter, r *http.Request, name string) {
	tenant, id := tenantOf(r), r.PathValue("id")
	err := a.guard.Apply(r.Context(), tenant, id, func(context.Context) error {
		return a.db.set(tenant, id, name)
	})
	answer(w, r, map[string]string{"id": id}, err)
}

func (a *api) batch(w http.ResponseWriter, r *http.Request) {
	batch, err := decode[[]resource](w, r)
	if err != nil {
		answer(w, r, nil, err)
		return
	}
	tenant, ids, names := tenantOf(r), []string{}, map[string]string{}
	for i, res := range batch {
		if res.Name == "" {
			answer(w, r, nil, retry.Permanent(fmt.Errorf("resource %d has no name", i)))
			return
		}
		if res.ID == "" { // a random id would create the resource again in each replay
			res.ID = fmt.Sprintf("%s-%d", redo.IDFrom(r.Context()), i)
		}
		ids, names[res.ID] = append(ids, res.ID), res.Name
	}
	err = a.guard.ApplyAll(r.Context(), tenant, ids, func(_ context.Context, fresh []string) error {
		failed := redo.BatchError{}
		for _, id := range fresh {
			if err := a.db.set(tenant, id, names[id]); err != nil {
				failed[id] = err
			}
		}
		return failed
	})
	answer(w, r, map[string][]string{"ids": ids}, err)
}

func (a *api) listFinals(w http.ResponseWriter, r *http.Request) {
	page, err := a.finals.List(r.Context(), store.FinalQuery{Filter: store.FinalFilter{Tenant: tenantOf(r)}})
	list := []map[string]string{}
	for _, f := range page.Finals {
		list = append(list, map[string]string{"id": f.Message.ID, "request": f.Message.Kind + " " + f.Message.Key, "error": f.Error})
	}
	answer(w, r, list, err)
}

func decode[T any](w http.ResponseWriter, r *http.Request) (v T, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4<<20))
	if err == nil {
		err = json.Unmarshal(body, &v)
	}
	return v, retry.Permanent(err)
}

// answer sends the result, or the error. Where the request is kept for a replay,
// the capture sends 202 in place of the 503.
func answer(w http.ResponseWriter, r *http.Request, result any, err error) {
	redo.Fail(r.Context(), err)
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result)
	case errors.Is(err, redo.ErrStale):
		http.Error(w, err.Error(), http.StatusConflict)
	case retry.IsPermanent(err):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
