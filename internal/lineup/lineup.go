// Package lineup is how a built-in selector tells the engine its whole order at
// once. The package is internal, so a user's selector cannot return a [Lineup].
package lineup

// Lineup is the order in which a selector would go through its candidates.
type Lineup struct {
	// Indexes are those of the candidates that it would pick, in turn.
	Indexes []int
	// Unknown says that the order depends on a user's selector, and so cannot be given.
	Unknown bool
}
