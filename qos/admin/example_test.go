package admin_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/admin"
	"github.com/fairlane/fairlane/store/memstore"
)

// signedIn stands for the host's own sessions.
func signedIn(*http.Request) (name, role string) { return "support-7", "support" }

// Support may look, and only whoever is on call may change anything.
func Example() {
	queue := memstore.NewQueue()
	plans, err := qos.NewPlans(qos.PlanConfig{DefaultTier: "trial", Tiers: map[string]qos.Tier{"trial": {}}})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()

	page, err := admin.New(admin.Config{
		Queue: queue,
		Plans: plans,
		Authorize: func(r *http.Request, access admin.Access) (string, error) {
			name, role := signedIn(r)
			if role == "on-call" || role == "support" && access == admin.Read {
				return name, nil
			}
			return name, errors.New("not on call")
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/ops/", page)

	for _, r := range []*http.Request{
		httptest.NewRequest(http.MethodGet, "/ops/api/tenants", nil),
		httptest.NewRequest(http.MethodPost, "/ops/api/tenants/pause?tenant=A02", nil),
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 {"tenants":[],"total":0,"tiers":[]}
	// 403 {"error":"you may not change this"}
}
