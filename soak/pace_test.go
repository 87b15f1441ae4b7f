//go:build !race

package soak

// slowdown stretches the run's times under the race detector.
const slowdown = 1
