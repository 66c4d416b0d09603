package store

// A Plan is a tenant's limits with every layer resolved. A [Queue] keeps one
// for each tenant that it knows.
type Plan struct {
	Tier            string
	Share, Weight   int // at least 1
	Rate, RetryRate Rate
	// MaxInFlight caps the tenant's leases, and MaxBacklog its waiting
	// messages, retries included. Zero is no limit.
	MaxInFlight, MaxBacklog int

	// Version decides whether this plan replaces the one that is stored.
	Version Version
	// LookedUp marks a plan that came from the host's database, and so needs a
	// refresh from time to time.
	LookedUp bool
}

// A Rate describes a token bucket, which starts full. The zero Rate admits
// nothing, and an infinite PerSecond everything.
type Rate struct {
	PerSecond float64
	Burst     int
}

// A Version orders plans: by Revision, then by the time at which the plan was
// configured or looked up.
type Version struct {
	Revision int64
	At       Stamp
}

// Before reports whether v is older than w.
func (v Version) Before(w Version) bool {
	if v.Revision != w.Revision {
		return v.Revision < w.Revision
	}
	return v.At < w.At
}

// A TenantPlan is a plan and the tenant that it is for.
type TenantPlan struct {
	Tenant string
	Plan   Plan
}

// A PlanQuery asks for the tenants with messages whose plans are out of date.
type PlanQuery struct {
	Before   Version
	LookedUp bool   // plans with this mark, or plans without it
	Cursor   string // the Next of the page before
}

// A PlanPage is one page of tenants whose plans are out of date.
type PlanPage struct {
	Tenants []string
	Next    string // empty on the last page
}
