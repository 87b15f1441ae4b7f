// Package lineup is how a built-in selector tells the engine its whole order at
// once. No type outside the module can have a method that returns one.
package lineup

// Lineup is the order in which a selector would go through its candidates.
type Lineup struct {
	// Indexes are those of the candidates that it would pick, in turn.
	Indexes []int
	// Unknown says that the order depends on a selector that cannot tell its own.
	Unknown bool
}
