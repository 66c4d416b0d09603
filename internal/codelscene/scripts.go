package codelscene

import "time"

// Settle is how long a Consumer may take to follow a change.
const Settle = time.Second

const phaseLength = 6 * time.Second

var (
	warmUp  = Phase{Name: "warm-up", Length: 3 * time.Second, Delay: Delay, Handling: Handling}
	healthy = Phase{Name: "healthy", Length: phaseLength, Delay: Delay, Handling: Handling}
	slowed  = Phase{Name: "handler 10× slower", Length: phaseLength, Delay: Delay, Handling: 10 * Handling}
	distant = Phase{Name: "network 2× slower", Length: phaseLength, Delay: 2 * Delay, Handling: Handling}
)

// Changes slows the handler, then the network in its place, and then recovers.
func Changes() []Phase {
	recovered := healthy
	recovered.Name = "healthy again"
	return []Phase{warmUp, healthy, slowed, distant, recovered}
}

// Compounded slows the network on top of the handler, and then recovers.
func Compounded() []Phase {
	phases := Changes()
	phases[3].Name, phases[3].Handling = "both slower", slowed.Handling
	return phases
}

// Uneven has exponential handling times with the given mean.
func Uneven(mean time.Duration) []Phase {
	p := Phase{Name: "exponential", Length: 4 * phaseLength, Delay: Delay, Handling: mean, Exponential: true}
	first := p
	first.Length = warmUp.Length
	return []Phase{first, p}
}

// Turning is healthy at first, and then takes so long for each message.
func Turning(handling time.Duration) []Phase {
	return []Phase{warmUp, {Name: "turned", Length: 4 * phaseLength, Delay: Delay, Handling: handling}}
}
