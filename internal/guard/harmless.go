package guard

// Harmless is embedded by this module's backends and selectors, which can then
// be called without a goroutine or copies. It is true for one whose calls
// return at once, run none of the user's code and change nothing that they are
// given. No type outside the module can make that claim.
type Harmless bool

func (h Harmless) harmless() Harmless { return h }

// IsHarmless reports whether v embeds a [Harmless] that is true.
func IsHarmless[T any](v T) Harmless {
	h, ok := any(v).(interface{ harmless() Harmless })
	return Harmless(ok) && h.harmless()
}
