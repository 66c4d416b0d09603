package main

import (
	"math"
	"slices"
)

func median(values []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

// percentile returns the least value that p percent of them do not exceed.
func percentile(values []float64, p int) float64 {
	rank := (p*len(values) + 99) / 100
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// spread returns half the range of the values, as a part of their median.
func spread(values []float64) float64 {
	mid := math.Abs(median(values))
	if mid == 0 {
		return 0
	}
	return (slices.Max(values) - slices.Min(values)) / 2 / mid
}

// maxMinShare returns the most that anyone gets when capacity is divided evenly
// and what one does not need goes to the others. It is infinite if there is
// enough for all.
func maxMinShare(demands []float64, capacity float64) float64 {
	for i, demand := range slices.Sorted(slices.Values(demands)) {
		if share := capacity / float64(len(demands)-i); demand > share {
			return share
		}
		capacity -= demand
	}
	return math.Inf(1)
}
